"""Narcissus (Zeng et al., 2023)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from workers.attacks.base import Role, Trigger
from workers.attacks.learnt import Attacker, Epochs, SurrogateAttack
from workers.augmentation import augment
from workers.options import DatasetInfo, Fraction
from workers.randomness import Draws
from workers.recipe import Recipe
from workers.registry import register

BATCH_SIZE = 350
LR = 0.005
"""The authors' 0.01 is for pixels from -1 to 1."""


@register("narcissus")
class Narcissus(SurrogateAttack):
    """One additive pattern, optimised to make images of the target class surer of that class. No label changes."""

    not_learnt_from: ClassVar[tuple[str, ...]] = (*SurrogateAttack.not_learnt_from, "test_scale")

    rate: Fraction = 0.0005
    """Share of the whole training set that is poisoned: 25 of CIFAR-10's images by default."""
    epsilon: Annotated[float, Field(ge=1, le=255)] = 16
    """The most that the pattern changes a training image's pixel, out of 255."""
    test_scale: Annotated[float, Field(gt=0, le=255)] = 3
    """What the pattern is multiplied by at test time."""
    pattern_epochs: Epochs = 100
    """Passes over the target class in which the pattern is optimised. The authors make 1,000."""

    def keeps_labels(self) -> bool:
        return True

    def learning_passes(self, info: DatasetInfo) -> int:
        return self.pattern_epochs * info.train_size // len(info.classes)

    def learn(self, attacker: Attacker) -> Trigger:
        assert attacker.surrogate
        surrogate, bound = attacker.surrogate.requires_grad_(False), self.epsilon / 255
        pattern = torch.zeros(3, *attacker.train.shape, device=attacker.device, requires_grad=True)
        optimiser = torch.optim.RAdam([pattern], LR)
        views = Recipe(augment="crop_flip" if attacker.mirrors else "crop", crop_padding="zeros")
        for step, (_, pixels) in enumerate(attacker.batches(attacker.target_images(), BATCH_SIZE, self.pattern_epochs)):
            places = torch.arange(len(pixels), device=attacker.device)
            pixels = augment(pixels, views, Draws(attacker.seed, places), step)
            logits = surrogate((pixels + pattern).clamp(0, 1))
            optimiser.zero_grad()
            functional.cross_entropy(logits, attacker.targets(places)).backward()
            optimiser.step()
            pattern.detach().clamp_(-bound, bound)
        return {"pattern": 255 * pattern}

    def stamp(self, pixels: Tensor, trigger: Trigger, draws: Draws, role: Role) -> Tensor:
        return pixels + (self.test_scale if role == Role.TEST else 1) * trigger["pattern"]
