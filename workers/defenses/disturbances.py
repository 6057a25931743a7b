"""Small changes that leave an image's class as it is. Pixels run from 0 to 1, and chance is torch's own."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

MOST_NOISE = 0.1
WARP_GRID, MOST_WARP = 4, 0.75
MOST_JITTER = 0.5
"""Both reaches are in pixels."""
SPOTS, SPECKS = 0.006, 0.02
"""The chances that a pixel is the centre of a 3x3 spot, or is a speck."""


def between(pixels: Tensor, least: float = 0, most: float = 1) -> Tensor:
    """A uniform number for each image."""
    return pixels.new_empty(len(pixels), 1, 1, 1).uniform_(least, most)


def displaced(pixels: Tensor, shifts: Tensor) -> Tensor:
    """Resampled bilinearly. `shifts` is in pixels, of shape (images, height, width, 2)."""
    height, width = pixels.shape[2:]
    rows, columns = torch.arange(height, device=pixels.device)[:, None], torch.arange(width, device=pixels.device)
    across, down = (columns + shifts[..., 0] + 0.5) / width, (rows + shifts[..., 1] + 0.5) / height
    grid = 2 * torch.stack([across, down], dim=3) - 1
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _jitter(pixels: Tensor) -> Tensor:
    return displaced(pixels, pixels.new_empty(len(pixels), *pixels.shape[2:], 2).uniform_(-MOST_JITTER, MOST_JITTER))


def _warp(pixels: Tensor) -> Tensor:
    coarse = pixels.new_empty(len(pixels), 2, WARP_GRID, WARP_GRID).uniform_(-MOST_WARP, MOST_WARP)
    shifts = functional.interpolate(coarse * between(pixels, 0.3), pixels.shape[2:], mode="bicubic")
    return displaced(pixels, shifts.movedim(1, -1))


def _white_noise(pixels: Tensor) -> Tensor:
    return pixels + between(pixels, 0, MOST_NOISE) * torch.randn_like(pixels)


def _coloured_noise(pixels: Tensor) -> Tensor:
    """Anything from a few waves to all frequencies, from white to pink, and from grey to coloured."""
    (height, width), device = pixels.shape[2:], pixels.device
    frequency = torch.fft.fftfreq(height, device=device)[:, None].hypot(torch.fft.rfftfreq(width, device=device))
    sparse = torch.rand(len(pixels), 1, *frequency.shape, device=device) ** between(pixels, 0, 6).expm1()
    white = torch.randn_like(pixels)
    spectrum = torch.fft.rfft2(white.lerp(white[:, :1], between(pixels)))
    noise = torch.fft.irfft2(spectrum * sparse * (frequency + 0.05) ** -between(pixels), (height, width))
    return (
        pixels + between(pixels, 0, MOST_NOISE) * noise / (noise.square().mean((1, 2, 3), keepdim=True) + 1e-20).sqrt()
    )


def _overlay(pixels: Tensor) -> Tensor:
    other = pixels.roll(1, 0).flip(3)
    blurred = functional.avg_pool2d(other, 5, 1, 2, count_include_pad=False)
    return pixels.lerp(torch.where(between(pixels) < 0.5, other, blurred), between(pixels, 0.1, 0.4))


def _spots(pixels: Tensor) -> Tensor:
    chance, colours = torch.rand_like(pixels[:, :1]), torch.rand_like(pixels).round()
    covered = torch.where(between(pixels) < 0.5, -functional.max_pool2d(-chance, 3, 1, 1) < SPOTS, chance < SPECKS)
    return torch.where(covered, torch.where(between(pixels) < 0.5, colours, colours[:, :1]), pixels)


DISTURBANCES: tuple[Callable[[Tensor], Tensor], ...] = _white_noise, _warp, _coloured_noise, _spots, _jitter, _overlay


def disturbed(pixels: Tensor) -> Tensor:
    """Each kind of change gets an equal share of the images."""
    parts = zip(DISTURBANCES, pixels.tensor_split(len(DISTURBANCES)), strict=True)
    return torch.cat([change(part) if len(part) else part for change, part in parts]).clamp(0, 1)


def mixed(pixels: Tensor) -> Tensor:
    """Each image with the one before it, side by side or blended. No one class is then right."""
    height, width = pixels.shape[2:]
    down, across = (torch.linspace(0, 1, side, device=pixels.device) for side in (height, width))
    beside = torch.where(between(pixels) < 0.5, down[:, None], across) < between(pixels, 0.25, 0.75)
    return pixels.lerp(pixels.roll(1, 0), torch.where(between(pixels) < 0.5, beside, between(pixels, 0, 0.5)))
