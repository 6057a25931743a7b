import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workers.guard.own import FORMAT, Net, noise
from workers.defenses.fused import Fused
from workers.defenses.patch_processing import PatchDrop, PatchProcessing, PatchShuffle
from workers.guard.borrowing import as_classifier
from workers.guard.calibration import Calibration
from workers.guard.early_stopping import gather_until_settled
from workers.images import Images
from workers.inference import gather

MODEL = as_classifier(Net().double(), FORMAT).eval()
CLEAN, IMAGES = (Images.of(noise(30, seed), torch.zeros(30)) for seed in (0, 1))


def half(name):
    return st.one_of(
        st.fixed_dictionaries({f"{name}_percentile": st.floats(0, 100)}),
        st.fixed_dictionaries({f"{name}_threshold": st.integers(0, 9)}),
    )


@st.composite
def detectors(draw):
    grid = {"grid": 4, "trials": draw(st.integers(1, 8))}
    drop, shuffle = draw(half("drop")) | {"drop": draw(st.integers(1, 10))}, draw(half("shuffle"))
    both = PatchProcessing(**grid, **drop, **shuffle)
    return draw(st.sampled_from([both, PatchDrop(**grid, **drop), PatchShuffle(**grid, **shuffle)]))


@settings(max_examples=8)
@given(st.floats(0.1, 0.9), st.integers(0, 3), st.integers(1, 3), st.booleans(), st.integers(0, 9))
def test_fused_gives_the_flags_of_all_trials(fpr, dropouts, shuffles, activations, seed):
    detector = Fused(fpr=fpr, dropouts=dropouts, shuffles=shuffles, activations=activations)
    known = Calibration.learn(MODEL, CLEAN, detector, seed)
    whole = gather(MODEL, IMAGES, detector.needs(), seed, known.fitted)
    partial = gather_until_settled(MODEL, IMAGES, detector, known.learnt, known.filler, seed, known.fitted)
    assert torch.equal(detector.judge(partial, known.learnt).flagged, detector.judge(whole, known.learnt).flagged)


def literal_passes(detector, evidence, learnt, image):
    """Walk one image's trials, and stop each probe when no count that it can still reach changes the verdict."""
    rules = {"drop": lambda flips: flips > learnt["k_d"], "shuffle": lambda flips: flips < learnt["k_s"]}
    passes = 1
    for probe in detector.probes():
        flips, trial = 0, 0
        while len({bool(rules[probe](flips + more)) for more in range(detector.trials - trial + 1)}) > 1:
            flips += int(evidence[probe]["label"][image, trial] != evidence["plain"]["label"][image, 0])
            trial += 1
        passes += trial
        if rules[probe](flips):
            break
    return passes


@given(detectors(), st.integers(0, 9), st.sampled_from([None, 7]))
def test_the_flags_are_those_of_all_trials_at_the_fewest_passes(detector, seed, batch_size):
    known = Calibration.learn(MODEL, CLEAN, detector, seed)
    whole = gather(MODEL, IMAGES, detector.needs(), seed)
    before = MODEL.passes
    partial = gather_until_settled(MODEL, IMAGES, detector, known.learnt, known.filler, seed, known.fitted, batch_size)
    assert torch.equal(detector.judge(partial, known.learnt).flagged, detector.judge(whole, known.learnt).flagged)
    fewest = sum(literal_passes(detector, whole, known.learnt, image) for image in range(30))
    # Only a batch that would be mostly empty is filled with trials that may not be needed.
    assert fewest <= MODEL.passes - before <= (fewest if batch_size else 2 * fewest)
