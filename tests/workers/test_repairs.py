"""Each repair against a literal version of its step, and on each kind of network."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from tests.quick_defenses import quick
from tests.workers.guard.own import FORMAT, Net, noise
from workers.defenses.model_level import Defender
from workers.errors import InputError
from workers.fine_tuning import defenders_recipe
from workers.guard.borrowing import as_classifier
from workers.images import Images
from workers.inference import accuracy, predictions
from workers.models import kernels
from workers.models.build import build
from workers.models.classifier import Classifier
from workers.models.input_format import InputFormat
from workers.models.options import Model
from workers.objectives import TrainingBatch
from workers.options import DatasetInfo
from workers.plugins.rehearsal import made_up_images
from workers.randomness import Draws, seeded
from workers.repairs import REPAIRS
from workers.repairs.clp import pairs_of
from workers.repairs.nad import stage_ends

INFO = DatasetInfo(("a", "b", "c"), (16, 16), (10,) * 3, 16, 10)


def network(name):
    model = build(options := Model(name=name, pretrained=False, image_size=32 if "vit" in name else 16), 3, {})
    return options, model


def as_labelled(model, images):
    return replace(images, labels=predictions(model, images))


def repaired(model, clean, name, **options):
    method, defender = quick(REPAIRS, name, **options), Defender(clean, 0)
    return method.repaired(model, replace(defender, learnt=method.learnt(model, defender)))


def smooth_model():
    with seeded(0):
        layers = nn.Sequential(nn.Conv2d(3, 2, 2), nn.BatchNorm2d(2), nn.Tanh(), nn.Flatten(), nn.Linear(2, 3))
        batch = TrainingBatch(torch.rand(6, 3, 2, 2), torch.arange(6) % 3, torch.arange(6), Draws.once(0), 0, None)
    return Classifier(layers, InputFormat(2, (0.5,), (0.25,))), batch


@pytest.mark.parametrize("name", REPAIRS)
@pytest.mark.parametrize("architecture", ["fastnet", "wrn16_1", "test_vit"])
def test_each_changes_a_copy_or_refuses_at_planning(name, architecture):
    options, model = network(architecture)
    if (name, architecture) == ("clp", "test_vit"):
        with pytest.raises(InputError, match="followed by BatchNorm"):
            quick(REPAIRS, name).check(options, INFO)
        return
    quick(REPAIRS, name).check(options, INFO)
    before, clean = deepcopy(model.state_dict()), made_up_images((16, 16), 16, 3)
    after = repaired(model, clean, name, **({"threshold": 1} if name == "anp" else {}))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    weights = [parameters_to_vector(w.contiguous() for w in each.parameters()) for each in (model, after)]
    assert weights[1].isfinite().all() and not torch.equal(*weights) and not after.training
    assert model.passes >= quick(REPAIRS, name).passes(INFO)


def test_flips_are_left_out_where_a_mirror_changes_labels():
    images, sided = Images.of(noise(64), torch.zeros(64)), nn.Sequential(nn.Flatten(), nn.Linear(768, 2, bias=False))
    sided[1].weight.data = torch.stack([torch.arange(768) % 16 < 8, torch.arange(768) % 16 >= 8]).float()
    assert defenders_recipe(as_classifier(sided, FORMAT), images).augment == "crop"
    sided[1].weight.data = torch.stack([torch.arange(768) < 384, torch.arange(768) >= 384]).float()
    assert defenders_recipe(as_classifier(sided, FORMAT), images).augment == "crop_flip"


def test_ft_sam_takes_the_gradient_at_the_moved_weights_and_the_statistics_at_its_own():
    model, batch = smooth_model()
    literal = deepcopy(model.train())
    REPAIRS["ft_sam"]().loss(model, batch).backward()
    functional.cross_entropy(literal(batch.pixels), batch.labels, label_smoothing=0.1).backward()
    torch.testing.assert_close(dict(model.named_buffers()), dict(literal.named_buffers()))
    length = torch.cat([(each.abs() * each.grad).flatten() for each in literal.parameters()]).norm().item()
    for each in literal.parameters():
        each.data, each.grad = each.data + 2 * each.data**2 * each.grad / length, None
    functional.cross_entropy(literal(batch.pixels), batch.labels, label_smoothing=0.1).backward()
    torch.testing.assert_close([each.grad for each in model.parameters()], [each.grad for each in literal.parameters()])


@pytest.mark.parametrize("has_own_kernel", [False, torch.backends.mkldnn.is_available()])
def test_i_bau_gives_the_hypergradient_of_whole_hessians(has_own_kernel):
    model, batch = smooth_model()
    found, weight = torch.linspace(-1, 1, 12).view(1, 3, 2, 2), model.eval().network[0].weight.detach()

    def loss(delta, weight, share):
        moved = batch.pixels + 0.25 * share * delta
        return functional.cross_entropy(functional_call(model, {"network.0.weight": weight}, moved), batch.labels)

    first = (torch.arange(6) < 3).view(-1, 1, 1, 1)
    by_delta, by_weight = torch.autograd.functional.jacobian(lambda *each: loss(*each, first), (found, weight))
    inner = torch.autograd.functional.hessian(lambda d, w: 0.001 * d.square().sum() - loss(d, w, 1), (found, weight))
    contraction = torch.eye(12) - 0.1 * inner[0][0].view(12, 12)
    solution = sum(contraction.matrix_power(power) for power in range(5)) @ by_delta.flatten()
    expected = by_weight.flatten() - 0.1 * solution @ inner[0][1].view(12, -1)
    with kernels.quickened([model.network[4]] * has_own_kernel):
        REPAIRS["i_bau"](perturbed=0.5).hypergradient_loss(
            model, batch, (batch.pixels, batch.labels), found.requires_grad_()
        ).backward()
    torch.testing.assert_close(model.network[0].weight.grad.flatten(), expected)
    assert not torch.allclose(expected, by_weight.flatten(), atol=1e-4)


def test_clp_pairs_by_the_flow_of_data_and_cuts_an_outlying_channel():
    names = lambda model: {dict(map(reversed, model.network.named_modules()))[norm] for norm in pairs_of(model)}  # noqa: E731
    assert len(names(network("fastnet")[1])) == 6
    wide = names(network("wrn16_1")[1])
    assert {name for name in wide if not name.endswith("bn2")} == {"block1.layer.0.bn1"} and len(wide) == 7
    model = network("resnet20")[1]
    model.network.layer2[1].bn1.running_var[5] = 0.01
    after = repaired(model, made_up_images((16, 16), 4, 3), "clp", deviations=4.5)
    assert [
        (name, (each == 0).nonzero().item())
        for name, each in after.named_parameters()
        if name.endswith("weight") and not each.all()
    ] == [("network.layer2.1.bn1.weight", 5)]


def test_fine_prune_cuts_the_quietest_inputs_up_to_the_allowed_loss_and_they_stay_cut():
    model = as_classifier(Net(), FORMAT).eval()
    clean = as_labelled(model, Images.of(noise(100), torch.zeros(100)))
    pruned = REPAIRS["fine_prune"]().learnt(model, Defender(clean, 0))["pruned"]
    order = model.with_features(clean.pixels() / 255)[1].mean(0).argsort(stable=True)
    assert len(pruned) and torch.equal(pruned, order[: len(pruned)])
    assert not repaired(model, clean, "fine_prune").head_weight[:, pruned].any()
    for count, is_kept in (len(pruned), True), (len(pruned) + 1, False):
        model.head.weight.detach()[:, order[:count]] = 0
        assert (accuracy(model, clean) > 0.9) == is_kept


def test_fst_turns_the_head_away_at_its_old_length():
    model = as_classifier(Net(), FORMAT)
    old, clean = model.head_weight.clone(), Images.of(noise(32), torch.arange(32) % 3)
    free, pushed = (repaired(model, clean, "fst", alpha=alpha, epochs=10, lr=0.03).head_weight for alpha in (0, 1))
    assert float(pushed.norm()) == pytest.approx(float(old.norm())) and (pushed * old).sum() < (free * old).sum() - 0.1


def test_nad_is_fine_tuning_plus_its_attention_loss():
    model = network("fastnet")[1]
    clean = made_up_images((16, 16), 32, 3)
    plain, faint, drawn = (
        parameters_to_vector(each.contiguous() for each in repaired(model, clean, name, **options).parameters())
        for name, options in (("fine_tune", {}), ("nad", {"beta": 1e-9}), ("nad", {}))
    )
    assert (faint - plain).norm() < 0.01 * (drawn - plain).norm()
    assert len(set(stage_ends(model))) == len(set(stage_ends(network("test_vit")[1]))) == 3


def test_anp_cuts_only_scales_and_more_at_a_higher_threshold():
    model, clean = network("fastnet")[1], made_up_images((16, 16), 32, 3)
    masks = quick(REPAIRS, "anp", lr=5).learnt(model, Defender(clean, 0))
    every = torch.cat(list(masks.values()))
    assert every.min() >= 0 and every.max() == 1
    for threshold in every.quantile(0.05).item(), every.quantile(0.3).item():
        after = REPAIRS["anp"](threshold=threshold).repaired(model, Defender(clean, 0, learnt=masks)).state_dict()
        expected = {
            key: each * (masks[key] > threshold) if key in masks else each for key, each in model.state_dict().items()
        }
        assert (every <= threshold).any()
        torch.testing.assert_close(after, expected, rtol=0, atol=0)
