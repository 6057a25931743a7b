"""What every audit provides."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from workers.defenses.model_level import Defender, ModelDefense
from workers.errors import InputError
from workers.inference import Fitted
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.options import DatasetInfo
from workers.registry import Registry


@dataclass(frozen=True)
class Finding:
    """An audit's verdict: whether the model is `flagged`, and for which class."""

    flagged: bool
    score: float
    """Higher is more suspect."""
    suspect_class: int
    """The likeliest target, also where the model is not flagged."""
    statistics: Tensor
    """One number for each class, which the score compares."""
    trigger: Tensor | None = None
    """What was recovered for the suspect class, from 0 to 1, of shape (3, height, width)."""


class Audit(ModelDefense):
    """`learn` searches the model, and `judge` is arithmetic on what it found."""

    least_classes: ClassVar[int] = 2

    @abstractmethod
    def learn(self, model: Classifier, defender: Defender) -> dict[str, Tensor]: ...

    @abstractmethod
    def judge(self, learnt: Fitted) -> Finding:
        """The verdict on what `learn` gave, which is `learnt`."""

    def check_classes(self, count: int) -> None:
        """Refuse a `count` of classes that is too low to show an outlier."""
        if count < self.least_classes:
            raise InputError(
                f"it looks for an outlier among at least {self.least_classes} classes, and there are {count}"
            )

    def check(self, model: Model, info: DatasetInfo) -> None:
        self.check_classes(len(info.classes))


AUDITS = Registry("audit", "audits", Audit)
