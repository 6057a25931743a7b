"""De-randomised smoothing (Levine and Feizi, 2020). The model option `band` trains for it."""

import math
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from workers.certified.aggregation import Aggregator
from workers.models.options import Side
from workers.registry import register


@register("derandomized_smoothing")
class DerandomizedSmoothing(Aggregator):
    """Each upright band of the image votes for every class that the model finds likely on that band alone."""

    band: Side = 4
    """A band's width, in pixels at the model's input."""
    stride: Annotated[int, Field(ge=1, le=2048)] = 1
    """Pixels from one band to the next."""
    vote_threshold: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The least probability for a vote."""
    certificate: Literal["margin", "windows"] = "margin"
    """The authors' `margin` of twice the bands that a patch touches, or the tighter count outside each window."""

    def bands(self) -> tuple[int, int]:
        return self.band, self.stride

    def evidence(self, signal: Tensor) -> Tensor:
        return (signal >= math.log(self.vote_threshold / (1 - self.vote_threshold))).double()

    def leads(self, own: Tensor, others: Tensor, inside: Tensor) -> Tensor:
        if self.certificate == "windows":
            return super().leads(own, others, inside)
        return (own - others).sum(2, keepdim=True) - 2 * inside.sum(1)
