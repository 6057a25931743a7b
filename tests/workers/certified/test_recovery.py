"""The defences that recover a label from local evidence, and interval bounds, by brute force."""

from itertools import product
from typing import ClassVar

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from workers.certified import CERTIFIERS
from workers.certified.cells import BandCells, FieldCells
from workers.certified.intervals import least_margins
from workers.certified.masks import rectangles
from workers.certified.training import vote_margin_loss
from workers.errors import InputError
from workers.fingerprints import describe
from workers.images import Images
from workers.models.bands import band_logits
from workers.models.build import build
from workers.models.options import Model
from workers.objectives import TrainingBatch, objective_of
from workers.randomness import Draws
from workers.training import Training

SIZE = 12
AGGREGATORS = [
    ("patchguard", {}),
    ("patchguard", {"band": 1}),
    ("clipped_bagnet", {"slope": 0.5}),
    ("bagcert", {}),
    ("derandomized_smoothing", {"band": 1}),
    ("derandomized_smoothing", {"band": 2, "certificate": "windows"}),
]
EXTREMES = (-torch.inf, 0.0, 1e38, torch.nan)


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(("name", "options"), AGGREGATORS)
def test_no_logits_inside_a_window_change_a_certified_label(toys, name, options):
    defense = CERTIFIERS[name](patch_size=2, **options)
    inside = defense.cells(toys.local(0)).inside
    logits = 3 * torch.randn(80, 3, inside.shape[1], generator=seeded(0)) + 4 * torch.randn(
        80, 3, 1, generator=seeded(1)
    )
    found = defense.decisions(logits, inside, "float32")
    fooled = torch.zeros_like(found.certified)
    for window, values in product(inside, product(EXTREMES, repeat=3)):
        fooled |= defense.label_of(torch.where(window, torch.tensor(values)[:, None], logits), inside) != found.label
    assert found.certified.sum() > 5 and fooled.sum() > 5 and not (fooled & found.certified).any()
    if name in ("bagcert", "clipped_bagnet") or options.get("certificate"):
        assert (fooled | found.certified).float().mean() > 0.95  # These certificates are tight but for rounding.


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_all_that_a_patch_changes_lies_inside_one_window(toys, patch, side, stride, is_banded):
    model = toys.linear(0) if is_banded else toys.local(0, side + 1, stride, side // 2)
    cells = BandCells(model, patch, side, stride) if is_banded else FieldCells(model, patch, model.cells())
    corners = torch.cartesian_prod(*[torch.arange(SIZE - patch + 1)] * 2)
    clean = torch.rand(1, 3, SIZE, SIZE, generator=seeded(0))
    with torch.no_grad():
        logits = cells.logits(torch.where(rectangles(corners, (patch, patch), (SIZE, SIZE)), 2.0, clean))
        changed = ((logits - cells.logits(clean)).abs() > 1e-5).any(1)
    assert changed.any() and (changed[:, None] <= cells.inside).all(2).any(1).all()


def test_robust_masking_and_smoothing_equal_their_literal_forms(toys):
    model, images = toys.local(3), toys.images(3, 40)
    pixels = model.resize(images.pixels())
    with torch.no_grad():
        evidence, votes = model.local_logits(pixels).relu(), 0
        for start in range(SIZE):
            columns, shown = [start, (start + 1) % SIZE], torch.full_like(pixels, 0.5)
            shown[..., columns] = pixels[..., columns]
            votes += model(shown).softmax(1) >= 0.2
    windows = [
        evidence[..., row : row + 2, column : column + 2].sum((2, 3)) for row, column in product(range(4), repeat=2)
    ]
    masked = CERTIFIERS["patchguard"](patch_size=2).scan(model, images, certify=True)
    assert torch.equal(masked.label, (evidence.sum((2, 3)) - torch.stack(windows).amax(0)).argmax(1))
    smoothed = CERTIFIERS["derandomized_smoothing"](patch_size=2, band=2).scan(model, images, certify=True)
    counts, order = votes.sort(dim=1, descending=True, stable=True)
    lead = counts[:, 0] - counts[:, 1] + (order[:, 0] < order[:, 1])
    assert torch.equal(smoothed.label, order[:, 0]) and torch.equal(smoothed.certified, lead > 2 * 3)
    assert 0 < smoothed.certified.sum() < len(images)


def test_a_vit_gets_only_the_tokens_of_its_band():
    model, lengths = build(Model(name="test_vit", pretrained=False, image_size=64), 3, {}), []
    model.network.blocks.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    pixels = torch.rand(2, 3, 64, 64, generator=seeded(0), requires_grad=True)
    (gradient,) = torch.autograd.grad(band_logits(model, pixels, torch.tensor([14, 62]), 4).square().sum(), pixels)
    seen = [each.nonzero()[:, 0].tolist() for each in gradient.abs().sum((1, 2))]
    assert lengths == [1 + 4 * 2] and seen == [[14, 15, 16, 17], [0, 1, 62, 63]]
    torch.testing.assert_close(band_logits(model, pixels, torch.tensor([0, 20]), 64), model(pixels))


def test_interval_bounds_hold_for_every_extreme_patch_and_are_exact_for_a_linear_model(toys):
    corners = torch.cartesian_prod(*[torch.arange(SIZE)] * 2)
    colours = torch.tensor(list(product((0.0, 1.0), repeat=3)))[:, None, :, None, None]
    for model, is_linear in (
        (toys.wrap(nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE**2, 3))), True),
        (toys.plain(0), False),
    ):
        images = toys.images(1, 30)
        found = CERTIFIERS["interval_bounds"](patch_size=1).scan(model, images, certify=True, batch_size=100)
        for pixels, label, certified in zip(model.resize(images.pixels()), found.label, found.certified, strict=True):
            patched = torch.where(rectangles(corners, (1, 1), (SIZE, SIZE)), colours, pixels).flatten(0, 1)
            with torch.no_grad():
                logits = model(patched).unflatten(0, (8, -1))
                bounds, _ = least_margins(model, pixels.expand(SIZE**2, -1, -1, -1), label.expand(SIZE**2), corners, 1)
            worst = (logits[..., label, None] - logits).amin(0)
            assert (bounds <= worst + 1e-5).all() and (not is_linear or torch.allclose(bounds, worst, atol=1e-5))
            assert not certified or (logits.argmax(2) == label).all()
        assert 0 < found.certified.sum() < 30


def test_models_without_the_needed_shape_are_refused(toys):
    class Squared(nn.ReLU):
        def forward(self, values):
            return values.square()

    images, odd = toys.images(0, 2), toys.wrap(nn.Sequential(nn.Flatten(), Squared(), nn.Linear(3 * SIZE**2, 3)))
    for name, options, words in [
        ("interval_bounds", {}, "cannot pass through Squared"),
        ("bagcert", {}, "no bounded receptive field"),
        ("derandomized_smoothing", {"band": 11}, "touches every band"),
    ]:
        with pytest.raises(InputError, match=words):
            CERTIFIERS[name](patch_size=2, **options).scan(odd, images)


@pytest.mark.parametrize(
    ("name", "options", "network", "training"),
    [
        ("derandomized_smoothing", {"band": 2}, "interval_cnn", {"band": 2}),
        ("bagcert", {}, "local_cnn", {"vote_margin": 1}),
        ("interval_bounds", {}, "interval_cnn", {"interval_patch": 3, "interval_places": 2}),
    ],
)
def test_each_training_earns_certificates(name, options, network, training):
    labels = torch.arange(96) % 3
    tint = 100 * nn.functional.one_hot(labels)[:, :, None, None]
    images = Images.of((torch.randint(150, (96, 3, SIZE, SIZE), generator=seeded(0)) + tint).byte(), labels)
    arguments = '{"width": 8, "field": 3, "depth": 1}' if network == "local_cnn" else '{"width": 8}'
    model = Model(name=network, image_size=SIZE, epochs=10, lr=0.01, arguments=arguments, **training)
    classifier = build(model, 3, {})

    def certified():
        found = CERTIFIERS[name](patch_size=2, **options).scan(classifier, images[:30], certify=True)
        return int((found.certified & (found.label == labels[:30])).sum())

    assert certified() <= 10
    list(Training(classifier, objective_of(model), model, images, 0))
    assert certified() >= 25


def test_a_training_on_bands_sees_one_band_of_each_image():
    model, ids = Model(name="interval_cnn", image_size=SIZE, band=3), torch.arange(60)
    pixels = torch.rand(60, 3, SIZE, SIZE, generator=seeded(0), requires_grad=True)
    loss = objective_of(model)(build(model, 3, {}), TrainingBatch(pixels, ids % 3, ids, Draws(0, ids), 0, pixels))
    seen = torch.autograd.grad(loss, pixels)[0].abs().sum((1, 2)) > 0
    assert (seen.sum(1) == 3).all() and seen.any(0).all()


def test_bagcerts_loss_is_the_lead_in_votes_up_to_its_margin():
    votes = torch.tensor([[[1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]], [[1, 1, 0, 0], [0, 1, 0, 0], [1, 1, 1, 0]]])
    local = (2.0 * votes - 1)[:, :, None].requires_grad_()
    loss = vote_margin_loss(local, torch.tensor([0, 1]), 0.5)
    assert loss.item() == pytest.approx(-(min(0.75, 0.5) + (0.25 - 0.75)) / 2)
    assert torch.autograd.grad(loss, local)[0].sum((2, 3)).sign().tolist() == [[0, 0, 0], [0, -1, 1]]


def test_two_defences_with_the_same_options_share_no_record():
    class Newer(CERTIFIERS["bagcert"]):
        version: ClassVar[int] = 2

    needs = (each(patch_size=2, attack_steps=1).needs() for each in (CERTIFIERS["bagcert"], Newer))
    first, second = ({name: describe(need.probe) for name, need in each.items()} for each in needs)
    assert {name for name in first if first[name] != second[name]} == {"aggregate", "adaptive_attack"}
