"""The workers give the CPU's answers on a GPU. These skip without one."""

from contextlib import contextmanager
from itertools import islice

import pytest
import torch

from tests.quick_attacks import STAMPING, quick_attack
from tests.quick_defenses import quick
from workers.attacks import ATTACKS
from workers.attacks.learnt import whole_trigger
from workers.attacks.poisoning import Backdoor
from workers.audits import AUDITS
from workers.certified import CERTIFIERS
from workers.certified.metrics import outcomes
from workers.defenses import DETECTORS
from workers.defenses.corruptions import CORRUPTIONS, corrupted
from workers.defenses.model_level import Defender
from workers.defenses.patch_processing import PatchProcessing
from workers.devices import configure_device
from workers.guard.calibration import Calibration
from workers.images import Images
from workers.inference import PLAIN, Batch, gather
from workers.models.build import build
from workers.models.options import Model
from workers.objectives import objective_of
from workers.randomness import Draws
from workers.repairs import REPAIRS
from workers.training import Training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODEL = Model(name="test_vit", pretrained=False, image_size=64, epochs=2, batch_size=8, augment="crop_flip")
FROM_SCRATCH = [
    Model(name=name, recipe=recipe, epochs=2, batch_size=8)
    for name, recipe in (("fastnet", "fast"), ("resnet20", "backdoorbench"))
]


@pytest.fixture(autouse=True)
def as_on_a_worker():
    configure_device(torch.device("cuda"))


@pytest.fixture
def images():
    pixels = torch.randint(256, (24, 3, 32, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return Images.of(pixels, torch.arange(24) % 4)


def test_draws_are_the_same():
    ids = torch.arange(-50, 50)
    assert torch.equal(Draws(3, ids.cuda()).permutation("a", 64, 5).cpu(), Draws(3, ids).permutation("a", 64, 5))


@pytest.mark.parametrize("name", STAMPING)
def test_triggers_agree_to_one_level(name, images):
    attack = quick_attack(name)
    backdoor = Backdoor(attack, whole_trigger(attack, images, 4, 0, "cuda"), tuple("abcd"), 0)
    for altered in (backdoor.triggered(images), backdoor.poisoned(images, backdoor.choose_roles(images))):
        assert (altered.pixels("cuda").cpu().int() - altered.pixels().int()).abs().max() <= 1


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 5e-3), ("bfloat16", 0.1)])
def test_margins_agree(images, precision, tolerance, compiled):
    needs, options = PatchProcessing(trials=3).needs(), MODEL.model_copy(update={"precision": precision})
    expected = gather(build(MODEL, 4, {}), images, needs, 0)
    found = gather(build(options, 4, {}, device="cuda", compiled=compiled), images, needs, 0)
    torch.testing.assert_close(found["plain"]["margin"], expected["plain"]["margin"], atol=tolerance, rtol=0)
    same = (found["plain"]["label"] == expected["plain"]["label"])[:, 0]
    for name in ("drop", "shuffle"):
        torch.testing.assert_close(found[name]["margin"][same], expected[name]["margin"][same], atol=tolerance, rtol=0)


@pytest.mark.parametrize("model", [MODEL, *FROM_SCRATCH], ids=lambda model: model.optimizer)
def test_training_resumes(images, model):
    whole, resumed = (
        Training(build(model, 4, {}, device="cuda"), objective_of(model), model, images, 0) for _ in range(2)
    )
    for step in whole:
        if step == 2:
            resumed.restore({name: value.cpu().contiguous().clone() for name, value in whole.snapshot().items()})
    assert list(resumed) == [3, 4, 5, 6]
    torch.testing.assert_close(resumed.snapshot(), whole.snapshot(), atol=1e-4, rtol=1e-3)


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def on_gpu(tensors):
    return {name: values.cuda() for name, values in tensors.items()}


@pytest.mark.parametrize("name", sorted(DETECTORS.keys() - {"teco"}))
def test_no_trial_waits_for_the_gpu(name, images):
    detector = quick(DETECTORS, name, **({} if name.startswith("patch") else {"fpr": 0.2}))
    model = build(MODEL, 4, {}, device="cuda")
    fitted = Calibration.learn(model, images, detector, 0).fitted
    evidence = {"plain": on_gpu(gather(model, images, {"plain": PLAIN}, 0)["plain"])}
    for probe, trials in detector.needs().values():
        state, draws = fitted.get(probe, {}), Draws(0, images.ids.cuda())
        batch = Batch(model, images.pixels("cuda"), images.labels.cuda(), draws, evidence, on_gpu(state), state)
        with torch.no_grad(), never_waiting():
            record = probe.observe(batch, range(trials))
        assert all(values.is_cuda and values.shape[:2] == (24, trials) for values in record.values())


def test_no_poisoned_training_step_waits_for_the_gpu(images):
    attack = ATTACKS["blended"](rate=0.5)
    backdoor = Backdoor(attack, attack.design(images, 0), tuple("abcd"), 0)
    poisoned = backdoor.poisoned(images, backdoor.choose_roles(images))
    steps = iter(Training(build(MODEL, 4, {}, device="cuda"), objective_of(MODEL), MODEL, poisoned, 0))
    next(steps)
    with never_waiting():
        assert list(islice(steps, 2)) == [2, 3]


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_agree(name, images):
    here, there = (corrupted(images.pixels(on), name, 3, Draws(0, images.ids.to(on))) for on in ("cpu", "cuda"))
    assert (here.float() - there.cpu()).abs().mean() < 0.1


@pytest.mark.parametrize("name", [*REPAIRS, *AUDITS])
def test_repairs_and_audits_run(name, images):
    model, method = build(FROM_SCRATCH[1], 5, {}, device="cuda"), quick(REPAIRS if name in REPAIRS else AUDITS, name)
    learnt = method.learnt(model, Defender(images, 0))
    if name in AUDITS:
        assert method.judge(learnt).statistics.isfinite().all()
    else:
        logits = method.repaired(model, Defender(images, 0, learnt=learnt))(model.blank())
        assert logits.isfinite().all() and not torch.equal(logits, model(model.blank()))


@pytest.mark.parametrize("name", CERTIFIERS)
def test_certified_defences_and_their_attacks_agree(name, images):
    network = Model(name="interval_cnn" if name == "interval_bounds" else "local_cnn", image_size=16)
    certifier = CERTIFIERS[name](patch_size=2, attack_steps=2, attack_locations=2)
    here, there = (certifier.scan(build(network, 4, {}, device=on), images, certify=True) for on in ("cpu", "cuda"))
    assert (here.label == there.label).float().mean() > 0.8
    found = outcomes(
        certifier, gather(build(network, 4, {}, device="cuda"), images, certifier.needs(), 0), images.labels
    )
    assert not (found["fooled_rate"] & found["certified_accuracy"]).any()
