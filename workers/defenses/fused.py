"""The recommended detector: three signs of a trigger, under one false-positive budget."""

import math
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from workers.defenses.activations import Activations
from workers.defenses.classwise import class_means, rows_of
from workers.defenses.conformal import ConformalDetector
from workers.defenses.stability import DropoutStability, ShuffleStability
from workers.inference import Evidence, Fitted, Need

SHUFFLE_GRID = 16
Trials = Annotated[int, Field(ge=0, le=1000)]


class Fused(ConformalDetector):
    """Flag x when its inner activations are unlike its predicted class's, or its features outlast damage.

    score = log(exp d + exp l + exp((d + l + s) / 2)), where d and l are the `Activations` distances and s is the
    features' stability under dropout and shuffling. Each has mean 0 and deviation about 1 on clean images. One strong
    sign is enough, and so are three weak ones together.
    """

    version: ClassVar[int] = 2
    statistics: ClassVar[tuple[str, ...]] = (*ConformalDetector.statistics, "distance", "late_distance", "stability")

    activations: bool = True
    """Use the distances of inner activations, which take one pass."""
    dropouts: Trials = 2
    """Passes with channel dropout."""
    shuffles: Trials = 2
    """Passes with the cells of a 16x16 grid shuffled."""

    @model_validator(mode="after")
    def _check_signs(self) -> Self:
        if not (self.activations or self.dropouts or self.shuffles):
            raise ValueError("with no activations, dropouts or shuffles there is nothing to measure")
        return self

    def _damages(self) -> dict[str, Need]:
        needs = {
            "dropout": Need(DropoutStability(), self.dropouts),
            "shuffle": Need(ShuffleStability(grid=SHUFFLE_GRID), self.shuffles),
        }
        return {name: need for name, need in needs.items() if need.trials}

    def probes(self) -> dict[str, Need]:
        return ({"activations": Need(Activations(), 1)} if self.activations else {}) | self._damages()

    def fit(self, reference: Evidence, labels: Tensor) -> dict[str, Tensor]:
        fitted, predicted = {}, reference["plain"]["label"][:, 0].long()
        for name in self._damages():
            similarity = reference[name]["similarity"].double().mean(1, keepdim=True)
            means = class_means(similarity, predicted, prior=2.0)
            fitted |= {f"{name}.means": means, f"{name}.spread": (similarity - means[predicted]).std().clamp(min=1e-3)}
        return fitted

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        predicted, damages = evidence["plain"]["label"][:, 0], self._damages()
        stability = torch.zeros(len(predicted), dtype=torch.float64)
        for name in damages:
            centred = evidence[name]["similarity"].double().mean(1) - rows_of(fitted[f"{name}.means"], predicted)[:, 0]
            stability += centred / fitted[f"{name}.spread"] / math.sqrt(len(damages))
        signs = {"stability": stability} if damages else {}
        if not self.activations:
            return stability, signs
        distances = {name: evidence["activations"][name][:, 0].double() for name in ("distance", "late_distance")}
        together = (sum(distances.values()) + stability) / 2
        return torch.stack([*distances.values(), together]).logsumexp(0), distances | signs

    def settled(self, need: str, evidence: Evidence, calibration: Fitted) -> Tensor:
        """The score rises with each similarity, and a similarity lies between -1 and 1."""
        if need == "activations":
            return super().settled(need, evidence, calibration)
        images = len(evidence["plain"]["label"])

        def score_if(rest: float) -> Tensor:
            completed = dict(evidence)
            for name, (_, trials) in self._damages().items():
                known = evidence[name]["similarity"] if name in evidence else torch.empty(images, 0)
                completed[name] = {
                    "similarity": torch.cat([known, torch.full((images, trials - known.shape[1]), rest)], 1)
                }
            return self.score(completed, calibration)[0]

        threshold = self.threshold(calibration)
        return (score_if(-1.0) > threshold) | (score_if(1.0) <= threshold)
