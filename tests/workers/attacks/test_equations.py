"""The batched attacks against slow versions of their equations, an image or a pixel at a time."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from workers.attacks.adaptive_blend import AdaptiveBlend
from workers.attacks.base import Role
from workers.attacks.blended import Blended
from workers.attacks.refool import ReFool
from workers.attacks.sig import Sig
from workers.attacks.wanet import WaNet
from workers.images import Images
from workers.randomness import Draws

sides, seeds = st.integers(8, 14), st.integers(0, 1000)


def run(attack, height, width, seed, role=Role.TEST):
    """The scenes, the trigger, the draws and the result before rounding."""
    pixels = torch.randint(0, 256, (3, 3, height, width), generator=torch.Generator().manual_seed(seed))
    images = Images.of(pixels.to(torch.uint8), torch.zeros(3))
    trigger, draws = attack.design(images, seed), Draws(seed, images.ids)
    return pixels.double().numpy(), trigger, draws, attack.stamp(pixels.float(), trigger, draws, role).numpy()


@given(sides, sides, seeds, st.floats(0.01, 1))
def test_blended(height, width, seed, alpha):
    scenes, trigger, _, result = run(Blended(alpha=alpha), height, width, seed)
    np.testing.assert_allclose(result, (1 - alpha) * scenes + alpha * trigger["pattern"].numpy(), atol=1e-3)


@given(sides, sides, st.floats(0.5, 6), st.sampled_from([(Role.POISON, 20), (Role.TEST, 40)]))
def test_sig(height, width, frequency, case):
    role, amplitude = case
    scenes, _, _, result = run(Sig(frequency=frequency, test_amplitude=40), height, width, 0, role)
    for column in range(width):
        scenes[..., column] += amplitude * math.sin(2 * math.pi * column * frequency / width)
    np.testing.assert_allclose(result, scenes, atol=1e-3)


@pytest.mark.parametrize("role", [Role.POISON, Role.COVER])
def test_adaptive_blend_trains_on_a_different_half_of_the_tiles_in_each_image(role):
    scenes, trigger, _, result = run(AdaptiveBlend(), 8, 12, 0, role)
    blended = 0.85 * scenes + 0.15 * trigger["pattern"].numpy()
    shown = [set(), set(), set()]
    for image, row, column in product(range(3), range(4), range(4)):
        tile = np.s_[image, :, 2 * row : 2 * row + 2, 3 * column : 3 * column + 3]
        if not np.array_equal(result[tile], scenes[tile]):
            np.testing.assert_allclose(result[tile], blended[tile], atol=1e-3)
            shown[image].add((row, column))
    assert [len(tiles) for tiles in shown] == [8, 8, 8]
    assert shown[0] != shown[1] != shown[2]


def test_adaptive_blend_tests_with_the_whole_key():
    scenes, trigger, _, result = run(AdaptiveBlend(), 8, 12, 0)
    np.testing.assert_allclose(result, 0.8 * scenes + 0.2 * trigger["pattern"].numpy(), atol=1e-3)


def cubic(distance, a=-0.75):
    d = abs(distance)
    return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4)


def linear(distance):
    return max(0, 1 - abs(distance))


def sample(planes, y, x, kernel):
    rows, columns = (range(math.floor(at) - 1, math.floor(at) + 3) for at in (y, x))
    height, width = planes.shape[-2:]
    return sum(
        kernel(y - i) * kernel(x - j) * planes[..., min(max(i, 0), height - 1), min(max(j, 0), width - 1)]
        for i, j in product(rows, columns)
    )


@settings(max_examples=8)
@given(sides, sides, seeds, st.floats(0.25, 6), st.integers(2, 6), st.sampled_from([Role.POISON, Role.COVER]))
def test_wanet(height, width, seed, strength, k, role):
    scenes, _, draws, result = run(WaNet(strength=strength, grid=k, noise=1.5), height, width, seed, role)
    control = 2 * Draws.once(seed).uniform("warp", 2 * k * k).view(2, k, k).numpy() - 1
    control /= np.abs(control).mean()
    jitter = 2 * draws.uniform("jitter", height * width * 2)[0].view(height, width, 2).numpy() - 1
    for i, j in product(range(height), range(width)):
        field = sample(control, i * (k - 1) / (height - 1), j * (k - 1) / (width - 1), cubic)
        identity = np.array([2 * j / (width - 1) - 1, 2 * i / (height - 1) - 1])
        source = np.clip(identity + strength * field / (width, height), -1, 1)
        if role == Role.COVER:
            source = np.clip(source + 1.5 * jitter[i, j] / (width, height), -1, 1)
        x, y = (source + 1) / 2 * (width - 1, height - 1)
        np.testing.assert_allclose(result[0, :, i, j], sample(scenes[0], y, x, linear), atol=0.01)


def drawn(draws, image, purpose, low, high):
    return low + (high - low) * float(draws.uniform(purpose)[image])


@given(st.integers(18, 24), st.integers(18, 24), seeds)
def test_refool_ghost(height, width, seed):
    scenes, trigger, draws, result = run(ReFool(ghost_share=1, drawn_at=max(height, width)), height, width, seed)
    reflection = (trigger["reflection"].numpy() / 255) ** 2.2
    for image in range(3):
        down, across = (3 + draws.integers("ghost offset", 6, 2)[image]).tolist()
        share, weight = drawn(draws, image, "ghost share", 0.15, 0.85), drawn(draws, image, "weight", 0.55, 0.95)
        first = np.pad(reflection, ((0, 0), (0, down), (0, across)))
        second = np.pad(reflection, ((0, 0), (down, 0), (across, 0)))
        overlap = (share * first + (1 - share) * second)[:, down:-down, across:-across]
        ghost = np.stack([Image.fromarray(plane).resize((width, height), Image.BILINEAR) for plane in overlap])
        expected = 255 * (weight * (scenes[image] / 255) ** 2.2 + (1 - weight) * ghost) ** (1 / 2.2)
        np.testing.assert_allclose(result[image], expected, atol=0.01)


@settings(max_examples=8)
@given(sides, sides, seeds)
def test_refool_blur(height, width, seed):
    scenes, trigger, draws, result = run(ReFool(ghost_share=0, weight=0.6, drawn_at=28), height, width, seed)
    reflection, scene = (trigger["reflection"].double().numpy() / 255) ** 2.2, (scenes[0] / 255) ** 2.2
    sigma = drawn(draws, 0, "sigma", 1, 5) * max(height, width) / 28
    rows, columns = np.mgrid[:height, :width]
    layer = np.empty_like(scene)
    for i, j in product(range(height), range(width)):
        kernel = np.exp(-((rows - i) ** 2 + (columns - j) ** 2) / (2 * sigma**2))
        layer[:, i, j] = (reflection * kernel).sum((1, 2)) / kernel.sum()
    for plane, total in zip(layer, layer + scene, strict=True):
        if (total > 1).any():
            plane -= (total[total > 1].mean() - 1) * drawn(draws, 0, "attenuation", 1.08, 1.18)
    bells = [np.exp(-(np.linspace(-3, 3, 2 * side + 1)[1::2] ** 2) / 2) for side in (height, width)]
    expected = 255 * (0.6 * scene + 0.7 * np.sqrt(np.outer(*bells)) * layer.clip(0, 1)) ** (1 / 2.2)
    np.testing.assert_allclose(result[0], expected, atol=0.01)


def test_refool_mixes_its_two_modes_in_the_given_share():
    images = Images.of(torch.randint(0, 256, (400, 3, 8, 8), dtype=torch.uint8), torch.zeros(400))
    trigger, draws = ReFool().design(images, 0), Draws(0, torch.arange(400))
    ghost, blur, mixed = (
        ReFool(ghost_share=share).stamp(images.pixels().float(), trigger, draws, Role.TEST) for share in (1, 0, 0.3)
    )
    is_ghost = (mixed == ghost).flatten(1).all(1)
    assert torch.equal(mixed[~is_ghost], blur[~is_ghost])
    assert is_ghost.float().mean() == pytest.approx(0.3, abs=0.07)
