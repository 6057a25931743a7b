"""Split-conformal thresholds: the one place where a false-positive budget becomes a verdict."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from workers.defenses.base import Detector, Verdicts, reference_size
from workers.errors import InputError
from workers.inference import Batch, Evidence, Fitted, Need, Probe, Record, select
from workers.models.options import Model
from workers.options import DatasetInfo, Plot

LEAST_REFERENCE = 10


def p_values(scores: Tensor, clean_scores: Tensor) -> Tensor:
    """(1 + clean scores at least as high) / (1 + clean scores). `clean_scores` is sorted. Ties raise p."""
    at_least = len(clean_scores) - torch.searchsorted(clean_scores, scores.contiguous())
    return (1 + at_least).double() / (1 + len(clean_scores))


def smoothed_p_values(scores: Tensor, lots: Tensor, clean_scores: Tensor, clean_lots: Tensor) -> Tensor:
    """As `p_values`, with equal scores put in the order of their lots. `clean_lots` go with the sorted scores."""
    ordered_lots = clean_lots.sort().values

    def places(scores: Tensor, lots: Tensor) -> Tensor:
        below, up_to = (torch.searchsorted(clean_scores, scores.contiguous(), right=right) for right in (False, True))
        among_equals = torch.where(up_to > below, torch.searchsorted(ordered_lots, lots.contiguous()), 0)
        return below * (1 + len(clean_scores)) + among_equals

    return p_values(places(scores, lots), places(clean_scores, clean_lots).sort().values)


class Lots(Probe):
    """A random number for each image, from the seed and its pixels. The model is not run."""

    def needs(self) -> dict[str, Need]:
        return {}

    def passes(self, trials: int) -> int:
        return 0

    def observe(self, batch: Batch, trials: range) -> Record:
        return {"lot": torch.cat([batch.draws.bits("lot", trial=trial) for trial in trials], dim=1)}


class ConformalDetector(Detector):
    """Flags x when its p-value among clean images' scores is at most `fpr`.

    A new clean image is then flagged with probability at most `fpr`, whatever the score's distribution, provided that
    the score was fitted to other images than those that it is ranked among. Drawing lots among equal scores keeps that
    true, and lets a score with few values spend its budget.
    """

    findings: ClassVar[dict[str, type]] = {"threshold": float, "can_fire": bool}
    statistics: ClassVar[tuple[str, ...]] = ("p_value",)

    fpr: Annotated[Annotated[float, Field(ge=1e-6, lt=1)] | None, Plot("False-positive budget")] = 0.05
    """The share of clean images that may be flagged."""
    fixed_threshold: float | None = None
    """In place of `fpr`, flag every score from this up, with no bound on false positives. The authors of `scale_up`
    use 0.5, and those of `ibd_psc` a probability of 0.9."""
    ties: Literal["random", "conservative"] = "random"
    """How an image ranks among clean ones of equal score: at random, by the seed and the image, or below them all."""

    @model_validator(mode="before")
    @classmethod
    def _drop_default_budget(cls, options: Any) -> Any:
        is_fixed = isinstance(options, dict) and options.get("fixed_threshold") is not None
        return {"fpr": None} | options if is_fixed else options

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        if (self.fpr is None) == (self.fixed_threshold is None):
            raise ValueError("give one of fpr and fixed_threshold")
        return self

    def needs(self) -> dict[str, Need]:
        return super().needs() | ({"lots": Need(Lots(), 1)} if self.ties == "random" else {})

    def fits(self) -> bool:
        """Whether the score or its probes learn from the first part of the calibration images."""
        return True

    def fit(self, reference: Evidence, labels: Tensor) -> dict[str, Tensor]:
        """Learn what `score` needs from the records of the clean `reference` images, and their `labels`."""
        return {}

    @abstractmethod
    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        """Each image's score, higher being more suspect, and its `statistics` other than the p-value.

        `evidence` has the images' records, and `fitted` is what `fit` gave.
        """

    def highest_score(self, fitted: Fitted) -> float:
        """The bound on `score`, given `fitted`. A fixed threshold or conservative ties may then flag nothing."""
        return math.inf

    def as_score(self, fixed_threshold: float) -> float:
        """Convert a `fixed_threshold`, for a method whose authors give theirs on another scale."""
        return fixed_threshold

    def least_calibration_size(self) -> int:
        """The fewest clean images with which it can keep to `fpr`."""
        ranked = 1 if self.fpr is None else math.floor(1 / self.fpr) - 1
        while self.fpr is not None and 1 / (1 + ranked) > self.fpr:
            ranked += 1
        return max(2 * ranked - 1, 2 * LEAST_REFERENCE) if self.fits() else ranked

    def check_calibration_size(self, size: int) -> None:
        """Refuse a `size` below that."""
        if size < self.least_calibration_size():
            rule = "a fixed threshold" if self.fpr is None else f"fpr {self.fpr:g}"
            raise InputError(
                f"{rule} needs at least {self.least_calibration_size()} clean calibration images, and there are {size}"
            )

    def check(self, model: Model, info: DatasetInfo) -> None:
        self.check_calibration_size(info.calibration_size)

    def calibrate(self, clean: Evidence, labels: Tensor) -> dict[str, Tensor]:
        self.check_calibration_size(len(labels))
        first = reference_size(len(labels)) if self.fits() else 0
        fitted = self.fit(select(clean, slice(first)), labels[:first].long())
        scores, _ = self._ordered_score(select(clean, slice(first, None)), fitted)
        scores, order = scores.sort(stable=True)
        lots = {"clean_lots": clean["lots"]["lot"][first:, 0][order]} if "lots" in clean else {}
        return fitted | {"clean_scores": scores} | lots

    def judge(self, evidence: Evidence, calibration: Fitted) -> Verdicts:
        scores, statistics = self._ordered_score(evidence, calibration)
        if "clean_lots" in calibration:
            lots = evidence["lots"]["lot"][:, 0]
            p_value = smoothed_p_values(scores, lots, calibration["clean_scores"], calibration["clean_lots"])
        else:
            p_value = p_values(scores, calibration["clean_scores"])
        flagged = scores >= self.threshold(calibration) if self.fpr is None else p_value <= self.fpr
        return Verdicts(scores, flagged | scores.isinf(), statistics | {"p_value": p_value})

    def threshold(self, calibration: Fitted) -> float:
        """The score above which this `calibration` flags an image. For an equal score, see `ties`."""
        if self.fpr is None:
            assert self.fixed_threshold is not None
            return self.as_score(self.fixed_threshold)
        clean = calibration["clean_scores"]
        allowed = int((torch.arange(1, len(clean) + 1).double() / (1 + len(clean)) <= self.fpr).sum())
        return float(clean[-allowed]) if allowed else math.inf

    def describe(self, calibration: Fitted) -> dict[str, float | bool]:
        threshold, highest = self.threshold(calibration), self.highest_score(calibration)
        flags_equals = math.isfinite(threshold) and (self.fpr is None or "clean_lots" in calibration)
        return {"threshold": threshold, "can_fire": threshold <= highest if flags_equals else threshold < highest}

    def _ordered_score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        """An image that makes the model or the score overflow is the most suspect of all, and never slips through."""
        scores, statistics = self.score(evidence, fitted)
        sound = scores.isfinite() & ~evidence["plain"]["entropy"][:, 0].isnan()
        return torch.where(sound, scores.double(), torch.inf), statistics
