"""Interval bounds against patches (Chiang et al., 2020). The model option `interval_patch` trains for it."""

from itertools import product
from typing import ClassVar

import torch
from torch import Tensor

from workers.certified.attack import PatchAttack
from workers.certified.base import Certifier, Decisions
from workers.certified.intervals import layers_of, least_margins
from workers.inference import Batch, Evidence, Need, Probe, Record
from workers.models.build import outline
from workers.models.classifier import ROUNDING, Classifier
from workers.models.options import Model
from workers.options import DatasetInfo
from workers.registry import register


class EveryPlace(Probe):
    """Whether the bounds keep the plain label wherever the patch lies. An image stops at its first failure."""

    is_random: ClassVar[bool] = False

    patch_size: int

    def passes_at(self, trials: int, shape: tuple[int, int]) -> int:
        return 2 * (shape[0] - self.patch_size + 1) * (shape[1] - self.patch_size + 1)

    def observe(self, batch: Batch, trials: range) -> Record:
        model, labels = batch.model, batch.predictions[:, 0]
        places = product(*(range(side - self.patch_size + 1) for side in batch.pixels.shape[2:]))
        corners, done = torch.tensor(list(places), device=model.device), 0
        certified = torch.ones_like(labels, dtype=torch.bool)
        while done < len(corners) and len(left := certified.nonzero()[:, 0]):
            some = corners[done : done + max(1, batch.size // len(left))]
            images, done = left.repeat_interleave(len(some)), done + len(some)
            at = some.repeat(len(left), 1)
            margins, scale = least_margins(model, batch.pixels[images], labels[images], at, self.patch_size)
            holds = (margins > ROUNDING[model.arithmetic] * scale).scatter(1, labels[images, None], True)
            certified[left] = holds.view(len(left), -1).all(1)
        return {"certified": certified[:, None]}


@register("interval_bounds")
class IntervalBounds(Certifier):
    """The plain label, certified if intervals that pass through the layers keep it wherever the patch lies."""

    def analyses(self) -> dict[str, Need]:
        return {"bounds": Need(EveryPlace(patch_size=self.patch_size), 1)}

    def judge(self, evidence: Evidence) -> Decisions:
        certified = evidence["bounds"]["certified"][:, 0]
        return Decisions(evidence["plain"]["label"][:, 0].long(), torch.zeros_like(certified), certified)

    def defend(self, batch: Batch, pixels: Tensor) -> Decisions:
        label = batch.model(pixels).argmax(1)
        return Decisions(label, torch.zeros_like(label, dtype=torch.bool))

    def adaptive_attack(self, steps: int) -> PatchAttack:
        return PatchAttack(patch_size=self.patch_size, steps=steps)

    def usual_passes(self, shape: tuple[int, int]) -> int:
        return 1

    def check(self, model: Model, info: DatasetInfo) -> None:
        super().check(model, info)
        layers_of(outline(model, len(info.classes)).network)

    def check_classifier(self, model: Classifier) -> None:
        super().check_classifier(model)
        layers_of(model.network)
