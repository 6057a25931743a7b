"""The label-consistent attack (Turner et al., 2019)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from workers.attacks.base import Role, Trigger, check_side
from workers.attacks.learnt import Attacker, SurrogateAttack
from workers.attacks.pictures import corner_marks
from workers.images import Images
from workers.inference import default_batch_size
from workers.models.classifier import Classifier
from workers.options import Count, DatasetInfo, Fraction
from workers.randomness import Draws
from workers.registry import register


@register("label_consistent")
class LabelConsistent(SurrogateAttack):
    """Images of the target class are made hard to learn by PGD, and get a mark in each corner. No label changes.

    Test images get the marks alone.
    """

    not_learnt_from: ClassVar[tuple[str, ...]] = (*SurrogateAttack.not_learnt_from, "amplitude")

    rate: Fraction = 0.025
    """Share of the whole training set that is poisoned; at most the target class's share."""
    epsilon: Annotated[int, Field(ge=1, le=127)] = 8
    """The most that PGD changes a pixel, out of 255."""
    step_size: Annotated[float, Field(gt=0, le=255)] = 1.5
    """Of PGD, out of 255."""
    steps: Annotated[Count, Field(le=100_000)] = 100
    """Of PGD."""
    amplitude: Annotated[float, Field(gt=0, le=255)] = 255
    """How far the marks move a training image's pixels towards white and black. Test images get them in full."""

    def keeps_labels(self) -> bool:
        return True

    def check(self, info: DatasetInfo) -> None:
        super().check(info)
        check_side(8, info)

    def _perturbation(self, surrogate: Classifier, images: Images) -> Tensor:
        clean, labels = images.pixels(surrogate.device).float(), images.labels.to(surrogate.device)
        low, high, pixels = (clean - self.epsilon).clamp(min=0), (clean + self.epsilon).clamp(max=255), clean.clone()
        for _ in range(self.steps):
            loss = functional.cross_entropy(surrogate(pixels.requires_grad_() / 255), labels, reduction="sum")
            pixels = (pixels.detach() + self.step_size * torch.autograd.grad(loss, pixels)[0].sign()).clamp(low, high)
        return (pixels - clean).round().to(torch.int8)

    def learning_passes(self, info: DatasetInfo) -> int:
        return self.steps * info.train_size // len(info.classes)

    def learn(self, attacker: Attacker) -> Trigger:
        assert attacker.surrogate
        surrogate, images = attacker.surrogate.requires_grad_(False), attacker.target_images()
        parts = images.ids.argsort(stable=True).split(default_batch_size(surrogate))
        found = [self._perturbation(surrogate, images[places]) for places in attacker.reporting(parts)]
        return {"ids": images.ids.sort().values, "perturbations": torch.cat(found)}

    def design(self, train: Images, seed: int) -> Trigger:
        return {"marks": corner_marks(train.shape)}

    def stamp(self, pixels: Tensor, trigger: Trigger, draws: Draws, role: Role) -> Tensor:
        if role == Role.TEST:
            return pixels + 255 * trigger["marks"]
        rows = torch.searchsorted(trigger["ids"], draws.ids).clamp(max=len(trigger["ids"]) - 1)
        return (pixels + trigger["perturbations"][rows]).clamp(0, 255) + self.amplitude * trigger["marks"]
