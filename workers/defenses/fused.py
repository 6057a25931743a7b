"""The recommended detector: several statistics of a trigger, under one false-positive budget."""

import math
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from workers.defenses.activations import Activations
from workers.defenses.classwise import class_means, rows_of
from workers.defenses.conformal import ConformalDetector
from workers.defenses.stability import DropoutStability, JitterStability, ShuffleStability, change, fall
from workers.defenses.twin import Twin
from workers.inference import Evidence, Fitted, Need
from workers.registry import register

SHUFFLE_GRID = 16
WEIGHTS = {"stability": 1.0, "confidence": 1.5, "twin_fall": 1.0, "twin_change": 1.0, "jitter_fall": 1.5}
LONG_SUM = 0.7
"""Scales the terms of many statistics, whose spread would otherwise hide one great distance."""
LEAST_SPREAD = 1e-3
Trials = Annotated[int, Field(ge=0, le=1000)]


def _fragilities(evidence: Evidence) -> dict[str, Tensor]:
    found = {f"{name}_fall": fall(evidence[name], evidence["plain"]) for name in ("twin", "jitter") if name in evidence}
    return found | ({"twin_change": change(evidence["twin"])} if "twin" in evidence else {})


@register("fused")
class Fused(ConformalDetector):
    """Flag x when a repaired twin or sub-pixel jitter takes its label away, or its activations are unlike its class's.

    The score is a log-sum-exp, led by t + f + 1.5 j + (d + l) / 2 for faint triggers and t + f + l + c for those that
    look natural. t and j are the falls in the logit margin on the twin and under jitter, f is the change in the
    features on the twin, d and l are the `Activations` distances, and c is the margin under dropout. Each has mean 0
    and deviation about 1 on clean images.
    """

    version: ClassVar[int] = 4
    statistics: ClassVar[tuple[str, ...]] = (
        *ConformalDetector.statistics,
        "twin_fall",
        "twin_change",
        "jitter_fall",
        "distance",
        "late_distance",
        "stability",
        "confidence",
    )
    ties: ClassVar[Literal["conservative"]] = "conservative"  # type: ignore[misc]
    """Not an option: the score is continuous, so there is nothing to draw lots for."""

    twin_epochs: Annotated[int, Field(ge=0, le=100_000)] = 6
    """Of the twin's training on half of the calibration images. The twin takes one pass; 0 does without it."""
    jitters: Trials = 1
    """Passes with each pixel moved by up to half a pixel."""
    activations: bool = True
    """Use the distances of inner activations, which take one pass."""
    dropouts: Trials = 2
    """Passes with channel dropout."""
    shuffles: Trials = 0
    """Passes with the cells of a 16x16 grid shuffled."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if not self.probes():
            raise ValueError(
                "with no twin_epochs, jitters, activations, dropouts or shuffles there is nothing to measure"
            )
        return self

    def _damages(self) -> dict[str, Need]:
        needs = {
            "dropout": Need(DropoutStability(), self.dropouts),
            "shuffle": Need(ShuffleStability(grid=SHUFFLE_GRID), self.shuffles),
        }
        return {name: need for name, need in needs.items() if need.trials}

    def probes(self) -> dict[str, Need]:
        needs = {
            "activations": Need(Activations(), int(self.activations)),
            "twin": Need(Twin(epochs=self.twin_epochs), min(1, self.twin_epochs)),
            "jitter": Need(JitterStability(), self.jitters),
        }
        return {name: need for name, need in needs.items() if need.trials} | self._damages()

    def fit(self, reference: Evidence, labels: Tensor) -> dict[str, Tensor]:
        fitted: dict[str, Tensor] = {}
        predicted = reference["plain"]["label"][:, 0].long()
        for name in self._damages():
            similarity = reference[name]["similarity"].double().mean(1, keepdim=True)
            means = class_means(similarity, predicted, prior=2.0)
            spread = (similarity - means[predicted]).std().clamp(min=LEAST_SPREAD)
            fitted |= {f"{name}.means": means, f"{name}.spread": spread}
        margin = {"margin": reference["dropout"]["margin"].double().mean(1)} if self.dropouts else {}
        for name, values in (_fragilities(reference) | margin).items():
            spread, mean = torch.std_mean(values.nan_to_num(0, 0, 0))
            fitted |= {f"{name}.mean": mean, f"{name}.spread": spread.clamp(min=LEAST_SPREAD)}
        return fitted

    def _damage_statistics(self, evidence: Evidence, fitted: Fitted) -> dict[str, Tensor]:
        predicted, statistics = evidence["plain"]["label"][:, 0], {}
        stabilities = [
            (evidence[name]["similarity"].double().mean(1) - rows_of(fitted[f"{name}.means"], predicted)[:, 0])
            / fitted[f"{name}.spread"]
            for name in self._damages()
        ]
        if stabilities:
            statistics["stability"] = torch.stack(stabilities).sum(0) / math.sqrt(len(stabilities))
        if self.dropouts:
            margin = evidence["dropout"]["margin"].double().mean(1)
            statistics["confidence"] = (margin - fitted["margin.mean"]) / fitted["margin.spread"]
        return statistics

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        lasting, distances = self._damage_statistics(evidence, fitted), {}
        fragile = {
            name: (values - fitted[f"{name}.mean"]) / fitted[f"{name}.spread"]
            for name, values in _fragilities(evidence).items()
        }
        terms, both = list(lasting.values()), torch.zeros(())
        if self.activations:
            distances = {name: evidence["activations"][name][:, 0].double() for name in ("distance", "late_distance")}
            both = distances["distance"] + distances["late_distance"]
            terms = [*distances.values(), *((both + WEIGHTS[name] * value) / 2 for name, value in lasting.items())]
        if fragile:
            terms.append(LONG_SUM * (both / 2 + sum(WEIGHTS[name] * value for name, value in fragile.items())))
        if self.twin_epochs and self.dropouts:
            natural = fragile["twin_fall"] + fragile["twin_change"] + lasting["confidence"]
            terms.append(LONG_SUM * (natural + distances.get("late_distance", 0)))
        return torch.stack(terms).logsumexp(0), fragile | distances | lasting

    def settled(self, need: str, evidence: Evidence, calibration: Fitted) -> Tensor:
        """The score rises with each perturbed margin and similarity, and a similarity lies between -1 and 1."""
        if need not in self._damages():
            return super().settled(need, evidence, calibration)
        images = len(evidence["plain"]["label"])

        def score_if(**rest: float) -> Tensor:
            completed = dict(evidence)
            for name, (_, trials) in self._damages().items():
                completed[name] = {key: torch.full((images, trials), value) for key, value in rest.items()}
                for key in rest if name in evidence else ():
                    completed[name][key][:, : evidence[name][key].shape[1]] = evidence[name][key]
            return self.score(completed, calibration)[0]

        lowest, highest = score_if(similarity=-1.0, margin=-math.inf), score_if(similarity=1.0, margin=math.inf)
        return (lowest > self.threshold(calibration)) | (highest <= self.threshold(calibration))
