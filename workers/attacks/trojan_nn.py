"""TrojanNN (Liu et al., 2018), in the form that poisons a training set."""

from pathlib import Path
from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from workers.attacks.base import Role, Trigger
from workers.attacks.learnt import Attacker, SurrogateAttack
from workers.attacks.pictures import overlay, read_picture, square
from workers.errors import InputError
from workers.options import Count, DatasetInfo
from workers.randomness import Draws
from workers.registry import register

FIRST_STEP = 0.1


@register("trojan_nn")
class TrojanNN(SurrogateAttack):
    """A patch whose pixels are optimised to excite the best-connected inputs of a clean model's last layer."""

    not_learnt_from: ClassVar[tuple[str, ...]] = (*SurrogateAttack.not_learnt_from, "target")

    mask: Path | None = None
    """A picture whose light, opaque pixels are the patch; by default a square over rows and columns 20 to 29 of 32."""
    neurons: Count = 2
    """How many are excited."""
    activation: PositiveFloat = 100
    """The value that they are pushed towards."""
    steps: Annotated[Count, Field(le=1_000_000)] = 1000
    """Of the optimisation."""

    def _mask(self, shape: tuple[int, int]) -> Tensor:
        if not self.mask:
            return square(shape, 20, 10)
        picture = read_picture(self.mask, shape)
        if not (mask := (picture["pattern"] * picture["mask"]).amax(0, keepdim=True) > 127).any():
            raise InputError(f"the mask {self.mask} has no light pixel")
        return mask.float()

    def check(self, info: DatasetInfo) -> None:
        super().check(info)
        self._mask(info.shape)

    def learning_passes(self, info: DatasetInfo) -> int:
        return 4 * self.steps

    def learn(self, attacker: Attacker) -> Trigger:
        assert attacker.surrogate
        surrogate, mask = attacker.surrogate.requires_grad_(False), self._mask(attacker.train.shape).to(attacker.device)
        chosen = surrogate.head_weight.abs().sum(0).argsort(descending=True)[: self.neurons]
        pattern = torch.rand(1, 3, *attacker.train.shape).to(attacker.device)
        for step in attacker.reporting(range(self.steps)):
            _, features = surrogate.with_features(pattern.requires_grad_() * mask)
            (gradient,) = torch.autograd.grad((features[:, chosen] - self.activation).square().sum(), pattern)
            pattern = (pattern.detach() - FIRST_STEP * (1 - step / self.steps) * gradient.sign()).clamp(0, 1)
        return {"pattern": (255 * pattern[0]).round() * mask, "mask": mask}

    def stamp(self, pixels: Tensor, trigger: Trigger, draws: Draws, role: Role) -> Tensor:
        return overlay(pixels, trigger)
