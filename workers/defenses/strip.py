"""STRIP (Gao et al., 2019)."""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor

from workers.defenses.conformal import ConformalDetector
from workers.images import Images
from workers.inference import Batch, Evidence, Fitted, Need, Probe
from workers.models.classifier import Classifier
from workers.options import Count

MOST_OVERLAYS = 500


class Overlay(Probe):
    """The saturating sum of the image and a random clean one."""

    needs_reference: ClassVar[bool] = True

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        return {"overlays": reference[:MOST_OVERLAYS].pixels()}

    def view(self, batch: Batch, trial: int) -> Tensor:
        overlays = batch.fitted["overlays"]
        chosen = batch.draws.integers("overlay", len(overlays), trial=trial)[:, 0]
        return (batch.pixels + batch.model.resize(overlays[chosen])).clamp_(max=1)


class Strip(ConformalDetector):
    """Flag x when the mean entropy of the predictions for x + c, over N clean images c, is low."""

    trials: Annotated[Count, Field(le=10_000)] = 100
    """N: clean images laid over each input."""

    def probes(self) -> dict[str, Need]:
        return {"overlay": Need(Overlay(), self.trials)}

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        return -evidence["overlay"]["entropy"].double().mean(1), {}

    def highest_score(self, fitted: Fitted) -> float:
        return 0.0
