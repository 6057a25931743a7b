"""What every training-set cleanser provides."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from workers.defenses.base import Defense
from workers.images import Images
from workers.inference import Evidence, Need
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.objectives import Objective
from workers.options import LATER
from workers.registry import Registry

MOST_OF_THE_SET = 0.5


class CleansingError(Exception):
    """Training on what a cleanser leaves would give a meaningless model."""


@dataclass(frozen=True)
class Suspects:
    """Each training image's `score`, whether it is `removed`, and for what `reasons`."""

    score: Tensor
    """Higher is more suspect."""
    removed: Tensor
    reasons: dict[str, Tensor]
    """For each reason, in words, the images that it applies to."""
    doubts: dict[int, str] = field(default_factory=dict)
    """For each class that it spared but cannot clear, why, as the end of a sentence about the class."""


class Cleanser(Defense):
    """Finds poison in a training set, given a model trained on it."""

    needs_trusted: ClassVar[bool] = False
    """Whether it needs clean images. Their plain record is then `evidence["trusted"]`, with their labels as `truth`."""
    not_in_filtering: ClassVar[tuple[str, ...]] = ("retrain",)
    """The options that `suspects` does not read."""

    retrain: Annotated[bool, LATER] = True
    """Whether a sweep trains a model on what is left. Without that, it only counts what was removed."""

    @abstractmethod
    def suspects(self, evidence: Evidence, labels: Tensor) -> Suspects:
        """Judge the whole training set by its records, the `evidence`. `labels` are those that it came with."""


class FeatureCleanser(Cleanser):
    """Reads only the last features, from the plain pass, which all such cleansers share."""

    def probes(self) -> dict[str, Need]:
        return {}


class BudgetedCleanser(FeatureCleanser):
    """Removes half as many again as the poison that it expects, as its authors do."""

    expected_rate: Annotated[float, Field(gt=0, le=0.5)] = 0.01
    """The defender's guess at the poisoned share of the whole training set."""
    oracle: bool = False
    """Have a sweep tell it the true rate instead, which no defender knows. Without an attack it keeps its guess."""


class TrainingCleanser(Cleanser):
    """Trains a model of its own on the suspect set to judge it by. The retraining goes on from that model."""

    not_in_training: ClassVar[tuple[str, ...]] = ()
    """The options that its own training does not read."""

    @abstractmethod
    def recipes(self, model: Model) -> tuple[Model, Model]:
        """The options of its own training and of the retraining, given those of the victim's `model`."""

    @abstractmethod
    def objective(self, usual: Objective) -> Objective:
        """The loss of its own training, given the `usual` one."""

    @abstractmethod
    def finish(self, model: Classifier, removed: Images, seed: int) -> None:
        """Change the retrained `model`, given the `removed` images and the `seed`."""


def check_remainder(removed: Tensor, labels: Tensor, classes: tuple[str, ...]) -> None:
    if removed.float().mean() > MOST_OF_THE_SET:
        raise CleansingError(
            f"the cleanser would discard most of the set: {int(removed.sum())} of {len(removed)} images"
        )
    present = labels.unique()
    if emptied := [classes[label] for label in present[~torch.isin(present, labels[~removed])].tolist()]:
        raise CleansingError(f"the cleanser would empty class {', '.join(emptied)}")


CLEANSERS = Registry("cleanser", "cleansers", Cleanser)
