"""A white-box patch attack: PGD on the patch's pixels, with one location in each trial."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from workers.certified.masks import random_corners, rectangles
from workers.inference import Batch, Need, Probe, Record, join

TOTAL_TRAVEL = 4.0
"""The sum of PGD's step sizes, in units of the range of a pixel. They fall linearly to zero."""

Objective = Callable[[Tensor, int], Tensor]
"""From the patched pixels and the step's number, the loss to lower."""


def _rivals(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf)


class PatchAttack(Probe):
    """Against the bare model: at a random location, lift any other class above the true one. Records the `label`."""

    takes_gradients: ClassVar[bool] = True

    patch_size: int
    steps: int

    def needs(self) -> dict[str, Need]:
        return {}

    def passes(self, trials: int) -> int:
        return trials * (self.steps + 1)

    def observe(self, batch: Batch, trials: range) -> Record:
        outcomes = [self.outcome(batch, self.patched(batch, trial)) for trial in trials]
        return join([{name: values[:, None] for name, values in outcome.items()} for outcome in outcomes], dim=1)

    def outcome(self, batch: Batch, pixels: Tensor) -> Record:
        """What is recorded of the attacked `pixels` of this `batch`."""
        return {"label": batch.model(pixels).argmax(1).int()}

    def random_corners(self, batch: Batch, trial: int) -> Tensor:
        """The top left corner of a random place in each image of `batch`, for this `trial`."""
        return random_corners(batch.draws, "patch corner", self.patch_size, batch.pixels.shape[2:], 1, trial)[:, 0]

    def plan(self, batch: Batch, trial: int) -> tuple[Tensor, Objective]:
        """The top left corner of the patch in each image of `batch` in this `trial`, and what to optimise there."""

        def margin(pixels: Tensor, step: int) -> Tensor:
            logits = batch.model(pixels)
            return logits.gather(1, batch.labels[:, None]).sum() - _rivals(logits, batch.labels).amax(1).sum()

        return self.random_corners(batch, trial), margin

    def patched(self, batch: Batch, trial: int) -> Tensor:
        """The images of `batch` as this `trial` attacks them, at the model's input."""
        corners, objective = self.plan(batch, trial)
        inside = rectangles(corners, (self.patch_size, self.patch_size), batch.pixels.shape[2:]).expand_as(batch.pixels)
        patch = batch.draws.uniform("patch start", 3 * self.patch_size**2, trial).flatten()
        for step in range(self.steps):
            with torch.enable_grad():
                loss = objective(batch.pixels.masked_scatter(inside, patch.requires_grad_()), step)
                (gradient,) = torch.autograd.grad(loss, patch)
            length = 2 * TOTAL_TRAVEL * (self.steps - step) / (self.steps * (self.steps + 1))
            patch = (patch.detach() - length * gradient.nan_to_num().sign()).clamp(0, 1)
        return batch.pixels.masked_scatter(inside, patch)


class AdaptiveAttack(PatchAttack):
    """Against masking: bring the unmasked and the masked predictions to agree on one wrong class.

    The view that hides the patch is out of reach, so the attack can win only where that view is wrong or unsure on the
    clean image. Even trials therefore hide the patch under the views that give the true class least, weakest first.
    Odd trials go to a random place. The target is the strongest wrong class in the view nearest to the patch.
    """

    def clean_views(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The masked logits of `batch` (images, classes, views), and the centre of what each view hides (views, 2)."""
        raise NotImplementedError

    def attacked_views(self, batch: Batch, pixels: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The logits of the `batch`'s patched `pixels`, unmasked and under this `step`'s masks, with gradients."""
        raise NotImplementedError

    def plan(self, batch: Batch, trial: int) -> tuple[Tensor, Objective]:
        logits, centres = self.clean_views(batch)
        last = torch.tensor(batch.pixels.shape[2:], device=centres.device) - self.patch_size
        places = (centres - self.patch_size / 2).round().long().clamp(min=0).minimum(last)
        if trial % 2 == 0 and trial // 2 < len(places):
            belief = logits.log_softmax(1).take_along_dim(batch.labels[:, None, None], 1)[:, 0]
            view = belief.argsort(dim=1, stable=True)[:, trial // 2]
            corners = places[view]
        else:
            corners = self.random_corners(batch, trial)
            view = (corners[:, None] - places).square().sum(2).argmin(1)
        target = _rivals(logits.take_along_dim(view[:, None, None], 2)[..., 0], batch.labels).argmax(1)

        def disagreement(pixels: Tensor, step: int) -> Tensor:
            unmasked, masked = self.attacked_views(batch, pixels, step)
            each = functional.cross_entropy(masked, target[:, None].expand(-1, masked.shape[2]), reduction="none")
            return functional.cross_entropy(unmasked, target, reduction="sum") + each.mean(1).sum()

        return corners, disagreement
