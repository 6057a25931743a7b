"""PatchDrop and PatchShuffle (Doan et al., 2023, section 4.1), on pixels at the model's input."""

from typing import Literal

import torch
from torch import Tensor

from workers.inference import Batch, Probe

Fill = Literal["mean", "black", "white"]


def drop_cells(pixels: Tensor, dropped: Tensor, fill: Tensor | float) -> Tensor:
    """Fill the cells where `dropped` (images, grid, grid) is true. Cells differ by at most a pixel in size."""
    grid = dropped.shape[1]
    rows, columns = (torch.arange(side, device=pixels.device) * grid // side for side in pixels.shape[2:])
    return torch.where(dropped[..., columns].index_select(1, rows)[:, None], fill, pixels)


def shuffle_cells(pixels: Tensor, order: Tensor, grid: int) -> Tensor:
    """Put cell `order[i]` in place i. Rows and columns that the grid leaves over, at the far edges, stay put."""
    count, channels, height, width = pixels.shape
    tall, wide = height // grid, width // grid
    shuffled = pixels.clone()
    source, target = (
        part[:, :, : tall * grid, : wide * grid].view(count, channels, grid, tall, grid, wide).permute(0, 2, 4, 1, 3, 5)
        for part in (pixels, shuffled)
    )
    places = order + grid**2 * torch.arange(count, device=pixels.device)[:, None]
    target.copy_(source.reshape(count * grid**2, -1).index_select(0, places.flatten()).view(target.shape))
    return shuffled


class Drop(Probe):
    """R_d: fill `drop` random cells of the grid."""

    grid: int
    drop: int
    fill: Fill = "mean"

    def view(self, batch: Batch, trial: int) -> Tensor:
        ranks = batch.draws.permutation("drop", self.grid**2, trial).view(-1, self.grid, self.grid)
        fill = batch.model.mean if self.fill == "mean" else float(self.fill == "white")
        return drop_cells(batch.pixels, ranks < self.drop, fill)


class Shuffle(Probe):
    """R_s: permute the cells of the grid at random."""

    grid: int

    def view(self, batch: Batch, trial: int) -> Tensor:
        return shuffle_cells(batch.pixels, batch.draws.permutation("shuffle", self.grid**2, trial), self.grid)
