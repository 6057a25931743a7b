"""Training that prepares a model for a certified defence."""

import torch
from torch import Tensor
from torch.nn import functional

from workers.certified.intervals import least_margins
from workers.certified.masks import random_corners, rectangles
from workers.certified.windows import MaskedLogits
from workers.models.classifier import Classifier
from workers.models.small_field import pooled
from workers.randomness import Draws


def cut_out(pixels: Tensor, fill: Tensor, side: int, count: int, draws: Draws, epoch: int) -> Tensor:
    """Fill `count` random squares of each image. They lie wholly inside it, as a defence's masks do."""
    corners = random_corners(draws, "cutout", side, pixels.shape[2:], count, epoch)
    return torch.where(rectangles(corners, (side, side), pixels.shape[2:]).any(1), fill, pixels)


def strongest_window_loss(local: Tensor, labels: Tensor, window: tuple[int, int]) -> Tensor:
    """PatchGuard's: clip local logits at zero, and take from the true class its strongest window."""
    evidence = local.relu()
    index = labels[:, None]
    remaining = MaskedLogits(evidence.take_along_dim(index[:, :, None, None], 1))(*window).amin((2, 3))
    return functional.cross_entropy(pooled(evidence).scatter(1, index, remaining), labels)


def worst_window_loss(local: Tensor, labels: Tensor, window: tuple[int, int]) -> Tensor:
    """The highest loss among the masked predictions, which are those that PatchGuard++ certifies from."""
    masked = MaskedLogits(local)(*window).flatten(2)
    return -masked.log_softmax(1).take_along_dim(labels[:, None, None], 1).amin(2).mean()


def vote_margin_loss(local: Tensor, labels: Tensor, margin: float) -> Tensor:
    """BagCert's: raise the true class's least lead in the share of votes to `margin`. A vote has a sigmoid's slope."""
    soft = local.sigmoid()
    shares = (soft + ((local > 0).float() - soft).detach()).mean((2, 3))
    rival = shares.scatter(1, labels[:, None], -torch.inf).amax(1)
    return -(shares.gather(1, labels[:, None])[:, 0] - rival).clamp(max=margin).mean()


def interval_loss(
    model: Classifier, pixels: Tensor, labels: Tensor, corners: Tensor, side: int, reach: float
) -> Tensor:
    """Chiang et al.'s: the cross-entropy of the worst bounds over each image's `corners`."""
    margins = [least_margins(model, pixels, labels, at, side, reach)[0] for at in corners.unbind(1)]
    return functional.cross_entropy(-torch.stack(margins).amin(0), labels)
