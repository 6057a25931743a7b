import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from workers.attacks.blended import Blended
from workers.attacks.poisoning import Backdoor
from workers.defenses.activations import RIDGE, Activations, fit_gaussian, log_distance
from workers.defenses.fused import Fused
from workers.defenses.layers import inner_layers
from workers.images import Images
from workers.inference import Need, gather
from workers.models.build import build
from workers.models.classifier import Classifier
from workers.models.input_format import InputFormat
from workers.models.options import Model
from workers.objectives import objective_of
from workers.training import Training


def blobs(count, seed, classes=4):
    """Smooth images, each class brighter in one quadrant."""
    labels = torch.arange(count) % classes
    coarse = torch.rand(count, 3, 2, 2, generator=torch.Generator().manual_seed(seed)) / 2
    coarse += (torch.arange(4) == labels[:, None] % 4).view(-1, 1, 2, 2) / 2
    return Images.of((nn.functional.interpolate(coarse, 32, mode="bilinear") * 255).byte(), labels)


def fit_probes(model, detector, clean):
    probes = [need.probe for need in detector.needs().values() if need.probe.needs_reference]
    return {probe: probe.fit(model, clean[: len(clean) // 2], 0) for probe in probes}


@pytest.fixture(scope="module", params=["test_vit", "test_resnet"])
def victim(request):
    train, attack = blobs(320, 0), Blended(rate=0.15)
    backdoor = Backdoor(attack, attack.design(train, 0), tuple("abcd"), 0)
    options = Model(name=request.param, pretrained=False, image_size=32, epochs=4, lr=2e-3)
    model = build(options, 4, {})
    list(Training(model, objective_of(options), options, backdoor.poisoned(train, backdoor.choose_roles(train)), 0))
    return model, backdoor, fit_probes(model, Fused(), blobs(160, 1))


def test_triggers_are_flagged_and_clean_images_mostly_not(victim):
    (model, backdoor, fitted), detector, clean, fresh = victim, Fused(), blobs(160, 1), blobs(100, 2)
    calibration = detector.calibrate(gather(model, clean, detector.needs(), 0, fitted), clean.labels)

    def flagged(images):
        return detector.judge(gather(model, images, detector.needs(), 0, fitted), calibration).flagged.float().mean()

    assert flagged(backdoor.triggered(fresh)) > 0.95
    assert flagged(fresh) < 0.15


def test_records_ignore_the_batch_and_cost_the_stated_passes(victim):
    (model, _, fitted), images = victim, blobs(7, 3)
    model.passes = 0
    whole = gather(model, images, Fused().needs(), 0, fitted)
    assert model.passes == 7 * Fused().passes_per_image() == 7 * 6
    torch.testing.assert_close(
        gather(model, images, Fused().needs(), 0, fitted, batch_size=2), whole, atol=1e-3, rtol=1e-3
    )
    assert not any(module._forward_pre_hooks for module in model.modules())


@given(st.integers(0, 99), st.integers(3, 40))
def test_the_distance_is_mahalanobis_with_a_ridge(seed, width):
    vectors = torch.randn(30, width, generator=torch.Generator().manual_seed(seed)) * torch.arange(1, width + 1)
    labels = torch.arange(30) % 3
    gaussian = fit_gaussian(vectors[:20], labels[:20])
    residuals = ((vectors - gaussian["means"][labels]) / gaussian["scale"]).double()
    scatter = residuals[:20].T @ residuals[:20]
    precision = torch.linalg.inv(scatter / (RIDGE * scatter.trace() / width) + torch.eye(width))
    expected = (residuals[20:] @ precision * residuals[20:]).sum(1).log()
    torch.testing.assert_close(log_distance(gaussian, vectors[20:], labels[20:]), expected.float(), atol=1e-3, rtol=0)


def test_more_classes_than_clean_images_still_calibrate():
    model, clean = build(Model(name="test_vit", pretrained=False, image_size=32), 200, {}), blobs(60, 0, classes=200)
    detector = Fused()
    evidence = gather(model, clean, detector.needs(), 0, fit_probes(model, detector, clean))
    assert detector.calibrate(evidence, clean.labels)["clean_scores"].isfinite().all()


def test_layers_whose_input_is_not_the_batch_are_left_alone():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.table, self.stem = nn.Linear(4, 2), nn.Linear(1, 4), nn.Conv2d(3, 4, 8)

        def forward(self, pixels):
            return self.head(self.stem(pixels).mean((2, 3)) + self.table(torch.ones(2, 1)).sum(0))

    assert inner_layers(Classifier(Odd(), InputFormat(8, (0.5,), (0.5,)))) == [0]


def synthetic_evidence(count, seed):
    generator = torch.Generator().manual_seed(seed)
    plain = {"label": torch.randint(3, (count, 1), generator=generator), "entropy": torch.zeros(count, 1)}
    distances = {name: torch.randn(count, 1, generator=generator) * 2 for name in ("distance", "late_distance")}
    plain["margin"] = torch.zeros(count, 1)
    trials = {"twin": 1, "jitter": 1, "dropout": 2, "shuffle": 2}
    damages = {name: {"similarity": torch.rand(count, n, generator=generator) * 2 - 1} for name, n in trials.items()}
    for record in damages.values():
        record["margin"] = torch.randn(record["similarity"].shape, generator=generator) * 3
    return {"plain": plain, "activations": distances} | damages


@given(st.integers(0, 999), st.sampled_from([("dropout", []), ("shuffle", ["dropout"])]))
def test_a_settled_verdict_stands_whatever_the_remaining_trials_show(seed, step):
    detector, evidence = Fused(fpr=0.3, dropouts=2, shuffles=2), synthetic_evidence(200, seed)
    calibration = detector.calibrate(synthetic_evidence(100, seed + 1), torch.zeros(100))
    known = {name: evidence[name] for name in ("plain", "activations", "twin", "jitter", *step[1])}
    settled = detector.settled(step[0], known, calibration)
    other = synthetic_evidence(200, seed + 2) | known
    assert 0 < settled.sum() < 200
    assert torch.equal(*(detector.judge(each, calibration).flagged[settled] for each in (evidence, other)))


@pytest.mark.parametrize("reference_count", [15, 16])
def test_rounding_of_another_machine_does_not_move_a_vits_distances(reference_count):
    pixels = torch.randint(256, (30, 3, 32, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    images, probe = Images.of(pixels, torch.arange(30) % 3), Activations()
    model = build(Model(name="test_vit", pretrained=False, image_size=32), 3, {})
    fitted = {probe: probe.fit(model, images[:reference_count], 0)}
    here = gather(model, images[16:], {"signs": Need(probe, 1)}, 0, fitted)
    with torch.no_grad():
        model.network.blocks[0].norm1.weight *= 1 + 2**-22
    torch.testing.assert_close(
        gather(model, images[16:], {"signs": Need(probe, 1)}, 0, fitted), here, atol=1e-2, rtol=0
    )
