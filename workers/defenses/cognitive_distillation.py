"""Cognitive Distillation (Huang et al., 2023)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from workers.defenses.conformal import ConformalDetector
from workers.inference import Batch, Evidence, Fitted, Need, Probe, Record
from workers.options import Count
from workers.registry import register

LR, BETAS = 0.1, (0.1, 0.1)


def _total_variation(masks: Tensor) -> Tensor:
    return sum(masks.diff(dim=axis).square().sum((1, 2, 3)) for axis in (2, 3)) / masks[0].numel()  # type: ignore[return-value]


class DistilledMask(Probe):
    steps: int
    sparsity: float
    smoothness: float

    def needs(self) -> dict[str, Need]:
        return {}

    def passes(self, trials: int) -> int:
        return 1 + self.steps

    def observe(self, batch: Batch, trials: range) -> Record:
        pixels, logits = batch.pixels, batch.model.logits_only(batch.pixels)
        free = torch.ones_like(pixels[:, :1]).requires_grad_()
        optimiser = torch.optim.Adam([free], LR, BETAS)
        for step in range(self.steps):
            with torch.enable_grad():
                masks, colour = (free.tanh() + 1) / 2, batch.draws.uniform("fill", 3, step)[:, :, None, None]
                change = (batch.model.logits_only(torch.lerp(colour, pixels, masks)) - logits).abs().mean(1)
                losses = change + self.sparsity * masks.sum((1, 2, 3)) + self.smoothness * _total_variation(masks)
                (free.grad,) = torch.autograd.grad(losses.sum(), free)
            optimiser.step()
        return {"norm": ((free.detach().tanh() + 1) / 2).sum((2, 3))}


@register("cognitive_distillation")
class CognitiveDistillation(ConformalDetector):
    """Flag x when a small mask m keeps its logits: m lowers |f(m x + (1 - m) c) - f(x)| + a |m| + b TV(m).

    c is a random colour in each step. The score is -|m|.
    """

    takes_gradients: ClassVar[bool] = True

    steps: Annotated[Count, Field(le=100_000)] = 100
    """Of Adam, each a forward and a backward pass."""
    sparsity: PositiveFloat = 0.01
    """a, for the authors' 32 px images. |m| grows with the image's area."""
    smoothness: NonNegativeFloat = 10.0
    """b."""

    def probes(self) -> dict[str, Need]:
        return {"mask": Need(DistilledMask(steps=self.steps, sparsity=self.sparsity, smoothness=self.smoothness), 1)}

    def fits(self) -> bool:
        return False

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        return -evidence["mask"]["norm"][:, 0].double(), {}
