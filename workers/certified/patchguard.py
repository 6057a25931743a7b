"""PatchGuard's robust masking (Xiang et al., 2021)."""

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from workers.certified.aggregation import Aggregator, outside
from workers.models.options import Side
from workers.registry import register


@register("patchguard")
class PatchGuard(Aggregator):
    """Clip local evidence at zero, and give each class the sum that is left without its own heaviest window.

    A rival loses at least the window that the patch controls. The label may lose both that and its heaviest other one.
    """

    band: Side | None = None
    """Take the probabilities on bands of this width as evidence, in place of a small-field model's local logits."""
    stride: Annotated[int, Field(ge=1, le=2048)] = 1
    """Pixels from one band to the next."""

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if self.stride > 1 and not self.band:
            raise ValueError("stride is that of the bands, and needs band")
        return self

    def bands(self) -> tuple[int, int] | None:
        return (self.band, self.stride) if self.band else None

    def evidence(self, signal: Tensor) -> Tensor:
        return signal.sigmoid() if self.band else signal.relu()

    def totals(self, evidence: Tensor, inside: Tensor) -> Tensor:
        return outside(evidence, inside).amin(2)

    def leads(self, own: Tensor, others: Tensor, inside: Tensor) -> Tensor:
        # An image at a time, since each has a sum for every pair of windows.
        left = torch.stack([outside(each * ~inside, inside).amin(1) for each in own])
        return left[:, None] - outside(others, inside)
