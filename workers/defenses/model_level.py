"""What repairs and audits share: they work on a model as a whole, with a few clean images."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from workers.defenses.base import Defense
from workers.fine_tuning import copy_of, cross_entropy, fine_tuning
from workers.images import Images
from workers.inference import Fitted, Need
from workers.models.classifier import Classifier
from workers.objectives import Objective
from workers.options import DatasetInfo
from workers.randomness import derive_seed, seeded


@dataclass(frozen=True)
class Defender:
    """All that a method is told besides the model: nothing of the trigger, the target or the test images."""

    clean: Images
    seed: int
    report: Callable[[float], None] = lambda share: None
    learnt: Fitted = field(default_factory=dict)
    """What the method's own `learn` gave."""

    def counting(self, steps: int) -> Iterable[int]:
        """Count to `steps`, and report the progress."""
        for step in range(steps):
            self.report(step / steps)
            yield step

    def during(self, first: float, last: float) -> "Defender":
        """For a part of the work, which takes the progress from `first` to `last`."""
        return replace(self, report=lambda share: self.report(first + share * (last - first)))

    def fine_tuning(self, model: Classifier, objective: Objective = cross_entropy, **recipe: Any) -> Iterator[int]:
        """Train `model` on the clean images to lower `objective`, and yield after each step.

        `recipe` has options of `Recipe`, such as `epochs` and `lr`.
        """
        training = fine_tuning(model, self.clean, self.seed, objective, **recipe)
        for step in training:
            self.report(step / training.steps)
            yield step


class ModelDefense(Defense):
    """`learn` is a task of its own, shared by the settings that differ only in `not_learnt_from`."""

    not_learnt_from: ClassVar[tuple[str, ...]] = ()

    def probes(self) -> dict[str, Need]:
        return {}

    def learn(self, model: Classifier, defender: Defender) -> dict[str, Tensor]:
        """`model` is a copy in evaluation mode. Gradients are on, and torch's generators are seeded."""
        return {}

    def learning_passes(self, info: DatasetInfo) -> int:
        """About how many images `learn` sends through a network, for `plan`."""
        return 0

    @classmethod
    def learns(cls) -> bool:
        return cls.learn is not ModelDefense.learn

    def learnt(self, model: Classifier, defender: Defender) -> dict[str, Tensor]:
        with copy_of(model) as twin, seeded(derive_seed(defender.seed, "learn"), model.device):
            return {
                name: torch.as_tensor(part).detach().cpu() for name, part in self.learn(twin.eval(), defender).items()
            }
