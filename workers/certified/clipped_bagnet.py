"""Clipped BagNet (Zhang et al., 2020)."""

from typing import ClassVar

from pydantic import PositiveFloat
from torch import Tensor

from workers.certified.aggregation import Aggregator
from workers.registry import register


@register("clipped_bagnet")
class ClippedBagNet(Aggregator):
    """Sum tanh(a l + b) over a small-field model's local logits l, so that no cell can outweigh the rest."""

    evidence_range: ClassVar[float] = 2

    slope: PositiveFloat = 0.05
    """a. The default suits BagNet's logits, which reach some tens."""
    offset: float = -1
    """b."""

    def evidence(self, signal: Tensor) -> Tensor:
        return (self.slope * signal + self.offset).tanh()
