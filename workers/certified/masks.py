"""Pixel masks of which one hides any patch (Xiang et al., USENIX Security 2022), and predictions under them."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from workers.certified.consensus import read_views
from workers.inference import Batch, Need, Probe, Record, join
from workers.models.classifier import Classifier
from workers.randomness import Draws


def rectangles(corners: Tensor, sides: tuple[int, int], shape: Sequence[int]) -> Tensor:
    """For top left corners (..., 2), which pixels lie in each rectangle: (..., 1, height, width)."""
    offsets = (torch.arange(shape[axis], device=corners.device) - corners[..., axis, None] for axis in (0, 1))
    rows, columns = ((along >= 0) & (along < side) for along, side in zip(offsets, sides, strict=True))
    return rows[..., None, :, None] & columns[..., None, None, :]


def random_corners(draws: Draws, purpose: str, side: int, shape: Sequence[int], count: int, trial: int) -> Tensor:
    """Of `count` squares that lie wholly inside each image: (images, count, 2)."""
    bits = draws.bits(purpose, 2 * count, trial).view(-1, count, 2)
    return torch.stack([bits[..., axis] % (shape[axis] - side + 1) for axis in (0, 1)], 2)


def mask_layout(image_size: int, patch_size: int, masks: int) -> tuple[int, list[int]]:
    """The masks' side and where they start along an axis: at most `masks` places, the last flush with the edge."""
    stride = -(-(image_size - patch_size + 1) // masks)
    side = patch_size + stride - 1
    return side, [*range(0, image_size - side, stride), image_size - side]


class MaskSet:
    """The masks for one model. They fill with its normalisation mean. A pass takes at most `batch_size` views."""

    def __init__(self, model: Classifier, patch_size: int, masks: int, batch_size: int) -> None:
        """Lay `masks` masks along each axis of the input of `model`, so that one hides any patch of `patch_size`.

        `batch_size` is the most views in a pass.
        """
        self.model, self.batch_size = model, batch_size
        (tall, rows), (wide, columns) = (mask_layout(side, patch_size, masks) for side in model.input_format.shape)
        self.sides = tall, wide
        self.corners = torch.tensor([(row, column) for row in rows for column in columns], device=model.device)

    def __len__(self) -> int:
        return len(self.corners)

    def apply(self, pixels: Tensor, masks: Tensor) -> Tensor:
        """Each image of `pixels` under all the masks whose numbers are in its row of `masks`."""
        hidden = rectangles(self.corners[masks], self.sides, pixels.shape[2:]).any(1)
        return torch.where(hidden, self.model.mean, pixels)

    def predict(self, pixels: Tensor, views: Tensor) -> Record:
        """Predict on masked `pixels`. Each row of `views` has an image's number, then those of its masks."""
        records = [
            read_views(self.model.logits_only(self.apply(pixels[part[:, 0]], part[:, 1:])), self.model.arithmetic)
            for part in views.split(self.batch_size)
        ]
        return join(records, dim=0)

    def predict_each(self, pixels: Tensor, images: Tensor | None = None, masks: Tensor | None = None) -> Record:
        """Predict on those `images` of `pixels` under each of `masks`, by default all: of shape (images, masks)."""
        images = torch.arange(len(pixels), device=pixels.device) if images is None else images
        masks = torch.arange(len(self), device=pixels.device) if masks is None else masks
        record = self.predict(pixels, torch.cartesian_prod(images, masks))
        return {name: values.view(len(images), len(masks)) for name, values in record.items()}

    def survivors(self, alive: Tensor, tests: int, holds: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Which of `alive` pass every test. None is tested further once it has failed.

        `holds` takes the numbers of some candidates and of some tests, and says which candidates pass all of those.
        """
        alive, done = alive.clone(), 0
        while done < tests and len(candidates := alive.nonzero()[:, 0]):
            # The number of tests at a time at most doubles, so that an early failure wastes few passes.
            together = min(max(1, self.batch_size // len(candidates)), done + 1, tests - done)
            alive[candidates] = holds(candidates, torch.arange(done, done + together, device=alive.device))
            done += together
        return alive


class SingleMasks(Probe):
    """The prediction under each mask, as one trial of shape (images, 1, masks)."""

    is_random: ClassVar[bool] = False

    patch_size: int
    masks: int

    def needs(self) -> dict[str, Need]:
        return {}

    def passes(self, trials: int) -> int:
        return self.masks**2

    def observe(self, batch: Batch, trials: range) -> Record:
        record = MaskSet(batch.model, self.patch_size, self.masks, batch.size).predict_each(batch.pixels)
        return {name: values[:, None] for name, values in record.items()}
