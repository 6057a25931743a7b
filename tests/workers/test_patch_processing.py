"""The paper's detector and the inference loop, against literal versions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workers.defenses.patch_probes import Drop, drop_cells, shuffle_cells
from workers.defenses.patch_processing import PatchProcessing
from workers.images import Images
from workers.inference import PLAIN, Need, gather
from workers.metrics import auroc
from workers.models.build import build
from workers.models.options import Model
from workers.randomness import Draws


def noise(count, side=32):
    colours = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    return Images.of((torch.nn.functional.interpolate(colours, side) * 255).byte(), torch.zeros(count))


def network(name="test_vit", **options):
    return build(Model(name=name, pretrained=False, image_size=32, **options), 10, {})


def literal_drop(image, cells, grid, fill):
    result, (height, width) = image.clone(), image.shape[1:]
    for row in range(height):
        for column in range(width):
            if (row * grid // height) * grid + column * grid // width in cells:
                result[:, row, column] = fill
    return result


def literal_shuffle(image, order, grid):
    result, tall, wide = image.clone(), image.shape[1] // grid, image.shape[2] // grid

    def cell(index):
        row, column = divmod(index, grid)
        return np.s_[:, row * tall : (row + 1) * tall, column * wide : (column + 1) * wide]

    for place, source in enumerate(order):
        result[cell(place)] = image[cell(source)]
    return result


@given(st.integers(2, 6), st.integers(6, 20), st.integers(6, 20), st.integers(0, 99))
def test_perturbations_equal_their_literal_forms_on_any_size(grid, height, width, seed):
    pixels = torch.arange(2 * 3 * height * width).float().view(2, 3, height, width)
    orders = Draws(seed, torch.arange(2)).permutation("test", grid**2)
    dropped, shuffled = drop_cells(pixels, orders.view(2, grid, grid) < 3, -1.0), shuffle_cells(pixels, orders, grid)
    for index, order in enumerate(orders.tolist()):
        cells = {cell for cell, rank in enumerate(order) if rank < 3}
        assert torch.equal(dropped[index], literal_drop(pixels[index], cells, grid, -1))
        assert torch.equal(shuffled[index], literal_shuffle(pixels[index], order, grid))


@torch.no_grad()
def test_the_detector_is_algorithm_1():
    model, images, detector = network(), noise(12), PatchProcessing(grid=4, drop=5, trials=5, shuffle_percentile=30)
    counts = []
    for index in range(len(images)):
        x, draws = model.resize(images[index : index + 1].pixels())[0], Draws(7, images.ids[index : index + 1])
        predicted, f_d, f_s = model(x[None]).argmax(), 0, 0
        for t in range(5):
            cells = set((draws.permutation("drop", 16, t)[0] < 5).nonzero()[:, 0].tolist())
            f_d += int(model(literal_drop(x, cells, 4, model.mean.flatten())[None]).argmax() != predicted)
            order = draws.permutation("shuffle", 16, t)[0].tolist()
            f_s += int(model(literal_shuffle(x, order, 4)[None]).argmax() != predicted)
        counts.append((f_d, f_s))
    f_d, f_s = np.array(counts).T
    expected = (f_d > np.percentile(f_d, 90)) | (f_s < np.percentile(f_s, 30))
    evidence = gather(model, images, detector.needs(), seed=7)
    verdicts = detector.judge(evidence, detector.calibrate(evidence, images.labels))
    assert 0 < expected.sum() < len(expected)
    assert verdicts.statistics["drop_flips"].tolist() == f_d.tolist()
    assert verdicts.statistics["shuffle_flips"].tolist() == f_s.tolist()
    assert verdicts.flagged.tolist() == expected.tolist()


def test_scores_ignore_batch_size_and_order_and_leave_batchnorm_alone():
    model, images, needs = network("test_resnet"), noise(9), {"drop": Need(Drop(grid=4, drop=3), 3)}
    before = {key: value.clone() for key, value in model.state_dict().items()}
    whole = gather(model, images, needs, seed=1)["drop"]["margin"]
    backwards = gather(model, images[torch.arange(8, -1, -1)], needs, seed=1, batch_size=2)["drop"]["margin"]
    torch.testing.assert_close(backwards.flip(0), whole)
    assert not torch.allclose(gather(model, images, needs, seed=2)["drop"]["margin"], whole)
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())


def test_a_batch_that_does_not_fit_is_halved():
    model, images = network(), noise(10)
    expected = gather(model, images, {"plain": PLAIN}, seed=0)

    def run_out(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    model.network.register_forward_pre_hook(run_out)
    torch.testing.assert_close(gather(model, images, {"plain": PLAIN}, seed=0, batch_size=16), expected)


def test_bfloat16_is_used_and_stays_near_float32():
    exact, rough = (
        gather(network(precision=p), noise(8), {"plain": PLAIN}, 0)["plain"]["features"]
        for p in ("float32", "bfloat16")
    )
    assert 0 < (exact - rough).abs().max() < 0.1


def test_draws_are_uniform_and_differ_by_every_counter():
    draws = Draws(0, torch.arange(4000))
    firsts = draws.permutation("a", 4)[:, 0]
    assert (firsts.bincount() - 1000).abs().max() < 100
    others = [draws.uniform("a"), draws.uniform("b"), draws.uniform("a", trial=1), Draws(1, draws.ids).uniform("a")]
    assert (torch.corrcoef(torch.cat(others, 1).T) - torch.eye(4)).abs().max() < 0.05


@pytest.mark.parametrize(
    ("clean", "triggered", "expected"), [([1, 1], [1], 0.5), ([2, 3], [0, 1], 0), ([0, 1], [1, 2], 0.875)]
)
def test_auroc_counts_ties_half_and_is_never_flipped(clean, triggered, expected):
    assert auroc(torch.tensor(clean), torch.tensor(triggered)) == expected
