"""What a repair or an audit learns of a model, once for all the settings that share it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.keys import Key, Keying
from orchestrator.stages.data import ImageSet
from orchestrator.stages.training import BACKWARD_FACTOR, StoredModel
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.defenses.model_level import Defender, ModelDefense
from workers.disk_use import DiskUse
from workers.models.classifier import Classifier

COSTS = {"passes": int, "seconds": float}


@dataclass(frozen=True)
class Defending:
    """A model with the calibration images, which are all that any repair or audit gets."""

    model: StoredModel
    clean: ImageSet
    seed: int

    @classmethod
    def of(cls, victim: Victim) -> "Defending":
        return cls(victim.model, victim.data.part("calibration"), victim.subject.seed)

    def work(self, context: Context, do: Callable[[Classifier, Defender], Artifact]) -> Artifact:
        """Adds what it cost to the artifact's metadata."""
        model, defender = self.model.open(context), Defender(self.clean.open(context), self.seed, context.report)
        before, began = model.passes, time.perf_counter()
        made = do(model, defender)
        costs = {"passes": model.passes - before, "seconds": time.perf_counter() - began}
        return replace(made, metadata={**made.metadata, **costs})

    def details(self, passes: int, models: int = 0) -> dict[str, Any]:
        """Of a task that makes so many passes, and stores so many models."""
        work = self.model.work(BACKWARD_FACTOR * passes, DiskUse(models=models))
        return {"kind": "score", "passes": passes, "model": self.model.key} | work


@dataclass(frozen=True)
class LearnOfModel(Job):
    method: ModelDefense
    defending: Defending

    def identity(self, keying: Keying) -> object:
        return keying.describe(self.method, self.method.not_learnt_from), keying.of(self.defending)

    def run(self, context: Context) -> Artifact:
        return self.defending.work(context, lambda model, defender: Artifact(self.method.learnt(model, defender)))


def add_learning_of(victim: Victim, method: ModelDefense, stage: str, about: str) -> Key:
    job = LearnOfModel(method, Defending.of(victim))
    details = job.defending.details(method.learning_passes(victim.data.info))
    return victim.graph.add(stage, job, f"{victim.about}: {about}", named=True, **details)


def costs_of(context: Context, *keys: Key | None) -> dict[str, float]:
    return {name: sum(context.store.get(key).metadata[name] for key in keys if key) for name in COSTS}
