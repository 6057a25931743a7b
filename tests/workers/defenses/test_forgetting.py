import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.workers.defenses.test_fused import blobs
from workers.attacks.badnets import BadNets
from workers.attacks.poisoning import Backdoor
from workers.cleansers.fused import FusedCleanser
from workers.defenses.disturbances import DISTURBANCES, displaced, disturbed, mixed
from workers.defenses.forgetting import reset_filters
from workers.defenses.model_level import Defender
from workers.images import Images
from workers.inference import accuracy, gather, predictions
from workers.models.build import build
from workers.models.classifier import Classifier
from workers.models.input_format import InputFormat
from workers.models.options import Model
from workers.objectives import objective_of
from workers.randomness import seeded
from workers.repairs.fused import FusedRepair
from workers.training import Training


@pytest.fixture(scope="module")
def victim():
    train, attack = blobs(400, 0), BadNets(rate=0.1)
    backdoor = Backdoor(attack, attack.design(train, 0), tuple("abcd"), 0)
    roles, options = backdoor.choose_roles(train), Model(name="test_resnet", pretrained=False, image_size=32, lr=5e-3)
    model, poisoned = build(options, 4, {}), backdoor.poisoned(train, roles)
    list(Training(model, objective_of(options), options.model_copy(update={"epochs": 8}), poisoned, 0))
    return model, backdoor, poisoned, roles > 0


def test_the_repair_removes_a_backdoor_and_keeps_the_task(victim):
    (model, backdoor, *_), fresh, repair = victim, blobs(120, 2), FusedRepair(epochs=8)
    triggered, model.passes = backdoor.triggered(fresh[fresh.labels != 0]), 0
    repaired = repair.repaired(model, Defender(blobs(160, 1), 0))
    assert model.passes == pytest.approx(2 * 8 * 160 + 160, abs=2 * 160)
    before, after = ((predictions(each, triggered) == 0).double().mean() for each in (model, repaired))
    assert before > 0.9 and after < 0.1
    assert accuracy(repaired, fresh) > 0.95


def test_the_cleanser_finds_poison_with_no_clean_image(victim):
    (model, _, poisoned, is_poison), cleanser = victim, FusedCleanser(twin_epochs=10)
    probe = cleanser.probes()["twin"].probe
    evidence = gather(model, poisoned, cleanser.needs(), 0, {probe: probe.fit(model, poisoned, 0)})
    removed = cleanser.suspects(evidence, poisoned.labels).removed
    assert removed[is_poison].all() and not removed[poisoned.labels != 0].any()
    assert removed[~is_poison & (poisoned.labels == 0)].double().mean() < 0.3


@pytest.mark.parametrize("poison", [0, 12])
def test_the_filter_that_waits_for_a_trigger_is_reset_even_if_some_images_have_it(poison):
    with seeded(0):
        network = nn.Sequential(nn.Conv2d(3, 10, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(10, 4))
    network[0].weight.data[7] = torch.tensor([[1.0, -1], [-1, 1]])
    pixels = blobs(64, 0).pixels()
    pixels[:poison, :, ::2, ::2] = 255
    model, before = Classifier(network, InputFormat(32, (0.5,), (0.5,))), network[0].weight.detach().clone()
    means = network[0](model.normalise(pixels / 255)).mean((0, 2, 3))
    reset_filters(model, Images.of(pixels, torch.zeros(64)), 0.1)
    assert (network[0].weight != before).flatten(1).any(1).tolist() == [place == 7 for place in range(10)]
    assert network[0].weight[7].norm() < 0.01
    torch.testing.assert_close(network[0](model.normalise(pixels / 255)).mean((0, 2, 3)), means, atol=0.02, rtol=0)


@given(st.integers(-2, 2), st.integers(-2, 2))
def test_whole_shifts_move_whole_pixels(across, down):
    pixels = torch.rand(2, 3, 7, 9)
    moved = displaced(pixels, torch.tensor([across, down]).float().expand(2, 7, 9, 2))
    rows, columns = (torch.arange(7) + down).clamp(0, 6), (torch.arange(9) + across).clamp(0, 8)
    torch.testing.assert_close(moved, pixels[:, :, rows][:, :, :, columns])


@given(st.integers(1, 14), st.integers(1, 20), st.integers(1, 20))
def test_disturbed_and_mixed_images_are_images(count, height, width):
    pixels = torch.rand(count, 3, height, width)
    for changed in disturbed(pixels), mixed(pixels):
        assert changed.shape == pixels.shape and ((changed >= 0) & (changed <= 1)).all()


@pytest.mark.parametrize("change", DISTURBANCES)
def test_each_disturbance_is_slight(change):
    pixels = blobs(40, 0).pixels() / 255
    with seeded(0):
        assert 0 < (change(pixels) - pixels).square().mean().sqrt() < 0.15
