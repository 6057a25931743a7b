"""The training loss: cross-entropy, made aware of a certified defence's masks where the options ask."""

import torch
from torch import Tensor
from torch.nn import functional

from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.models.small_field import MaskedLogits, pooled
from workers.randomness import Draws


def squares(corners: Tensor, side: int, image_size: int) -> Tensor:
    """For top left corners (..., 2), which pixels lie in each square: (..., 1, image_size, image_size)."""
    offsets = torch.arange(image_size, device=corners.device) - corners[..., None]
    within = (offsets >= 0) & (offsets < side)
    return within[..., 0, None, :, None] & within[..., 1, None, None, :]


def cut_out(pixels: Tensor, fill: Tensor, side: int, count: int, draws: Draws, epoch: int) -> Tensor:
    """Fill `count` random squares of each image. They lie wholly inside it, as a defence's masks do."""
    size = pixels.shape[2]
    corners = draws.integers("cutout", size - side + 1, 2 * count, epoch).view(-1, count, 2)
    return torch.where(squares(corners, side, size).any(1), fill, pixels)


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


def training_loss(
    classifier: Classifier, model: Model, pixels: Tensor, labels: Tensor, draws: Draws, epoch: int
) -> Tensor:
    if model.cutout and model.cutouts:
        pixels = cut_out(pixels, classifier.mean, model.cutout, model.cutouts, draws, epoch)
    if model.masked_window is None:
        return functional.cross_entropy(classifier.logits_only(pixels), labels)
    local = classifier.local_logits(pixels)
    window = min(model.masked_window, local.shape[2]), min(model.masked_window, local.shape[3])
    return (worst_window_loss if model.window_loss == "worst" else strongest_window_loss)(local, labels, window)
