"""Local predictions of which a patch can change only a few: a small-field model's cells, or bands of pixels."""

from abc import ABC, abstractmethod
from functools import cache

import torch
from torch import Tensor

from workers.certified.masks import rectangles
from workers.certified.windows import verify_field
from workers.errors import InputError
from workers.models.bands import band_logits, band_masks
from workers.models.build import build, outline
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.models.small_field import DeclaredField, SmallField


class Cells(ABC):
    """Of one model, against one size of patch."""

    model: Classifier
    inside: Tensor
    """Of shape (windows, cells). All that any one patch can change lies inside some window."""
    corners: Tensor
    """For each window, the top left corner of a patch that changes it."""

    @abstractmethod
    def logits(self, pixels: Tensor) -> Tensor:
        """Of shape (images, classes, cells)."""

    def reached(self, pixels: Tensor, corners: Tensor, step: int) -> Tensor:
        """For an attack's step: the logits of some cells, among them some that each image's patch changes."""
        return self.logits(pixels)


def window_centres(network: SmallField, window: tuple[int, int], cells: tuple[int, ...]) -> Tensor:
    """In pixels, of shape (windows, 2)."""
    centres = [
        torch.arange(count - side + 1) * span.stride
        + (span.first_pixel(0) + span.first_pixel(side - 1) + span.size) / 2
        for span, side, count in zip(network.field, window, cells, strict=True)
    ]
    return torch.cartesian_prod(*centres)


class FieldCells(Cells):
    def __init__(self, model: Classifier, patch_size: int, cells: tuple[int, ...]) -> None:
        self.model, window = model, model.small_field.window(patch_size, cells)
        firsts = torch.cartesian_prod(*(torch.arange(n - side + 1) for n, side in zip(cells, window, strict=True)))
        last = torch.tensor(model.input_format.shape) - patch_size
        corners = (window_centres(model.small_field, window, cells) - patch_size / 2).round().long()
        self.inside = rectangles(firsts, window, cells).flatten(1).to(model.device)
        self.corners = corners.clamp(min=0).minimum(last).to(model.device)

    def logits(self, pixels: Tensor) -> Tensor:
        return self.model.local_logits(pixels).flatten(2)


class BandCells(Cells):
    """The model sees one upright band at a time. Bands, and so windows, wrap round the image's edge."""

    def __init__(self, model: Classifier, patch_size: int, band: int, stride: int) -> None:
        (height, width), self.model, self.band = model.input_format.shape, model, band
        lefts = torch.arange(width, device=model.device)
        self.starts = lefts[::stride]
        self.inside = (band_masks(lefts, patch_size, width)[:, None] & band_masks(self.starts, band, width)).any(2)
        middle = torch.full_like(lefts, (height - patch_size) // 2)
        self.corners = torch.stack([middle, lefts.clamp(max=width - patch_size)], 1)

    def logits(self, pixels: Tensor) -> Tensor:
        return torch.stack(
            [band_logits(self.model, pixels, at.expand(len(pixels)), self.band) for at in self.starts], 2
        )

    def reached(self, pixels: Tensor, corners: Tensor, step: int) -> Tensor:
        """One band for each image, taking those that its patch touches in turn."""
        touched = self.inside[corners[:, 1]]
        chosen = (touched.cumsum(1) > step % touched.sum(1, keepdim=True).clamp(min=1)).byte().argmax(1)
        return band_logits(self.model, pixels, self.starts[chosen], self.band)[:, :, None]


@cache
def _geometry(model: Model) -> tuple[SmallField, tuple[int, int]]:
    classifier = outline(model, class_count=2)
    if isinstance(classifier.network, DeclaredField):
        verify_field(classifier := build(model, 2, {}))
    return classifier.small_field, classifier.cells()


def check_small_field(model: Model | Classifier, patch_size: int) -> None:
    """Refuse a model with no bounded field, a declared field that is wrong, and a patch that reaches every cell."""
    network, cells = _geometry(model) if isinstance(model, Model) else (model.small_field, model.cells())
    if network.window(patch_size, cells) == cells:
        raise InputError(
            f"a patch of {patch_size} px can reach all {cells[0]}x{cells[1]} of the model's cells, so the defence "
            "would mask them all. Use a smaller patch or field, or a larger image_size"
        )
    if isinstance(model, Classifier) and isinstance(network, DeclaredField) and "field" not in model.verified:
        verify_field(model)
        model.verified.add("field")
