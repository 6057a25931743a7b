"""models.parquet: how each model does before any defence."""

import json
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.kinds.base import TEST_IMAGES, EvaluationKind, Table, better, columns
from orchestrator.stages.evaluation import Evaluation
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.attacks.base import Attack, Role


@dataclass(frozen=True)
class SummariseModel(Job):
    version: ClassVar[int] = 3

    evaluation: Evaluation
    control: Evaluation | None
    output_classes: tuple[str, ...] | None
    controls_training: bool | None

    def run(self, context: Context) -> Artifact:
        found, attack, model = self.evaluation.assess(context), self.evaluation.attack, self.evaluation.model
        row = found.metrics | context.store.get(self.evaluation.leakage).metadata["columns"]
        row |= {"poisoned_count": 0, "cover_count": 0}
        if attack and attack.train and (model.options.epochs or attack.is_external):
            roles = attack.open_roles(context)
            for column, role in ("poisoned_count", Role.POISON), ("cover_count", Role.COVER):
                row[column] = None if roles is None else int((roles == role).sum())
        row |= {
            "target_class": attack and attack.target,
            "n_clean": len(found.labels),
            "n_triggered": found.n_triggered,
            "train_loss": model.training_metadata(context).get("train_loss"),
            "output_classes": self.output_classes and json.dumps(self.output_classes, ensure_ascii=False),
        }
        row |= {"controls_training": self.controls_training, "robust_accuracy": found.robust_accuracy}
        if self.control and not found.diverged and (control := self.control.assess(context)).classifies:
            row["asr_control"] = control.metrics["asr"]
        return Artifact(tables={"models": pl.DataFrame([row])})


def add_model(victim: Victim) -> None:
    control = victim.control.evaluation() if victim.control else None
    attack = victim.subject.attack.options
    controls = attack.controls_training() if isinstance(attack, Attack) else None
    victim.add_rows("summarise", SummariseModel(victim.evaluation(), control, victim.output_classes, controls))


MODELS = Table(
    "models",
    {"health": str}
    | columns(float, "clean_accuracy asr asr_all asr_untriggered asr_control robust_accuracy train_loss")
    | columns(int, "poisoned_count cover_count target_class n_clean n_triggered")
    | columns(int, "n_copies_of_train n_copies_of_calibration")
    | {"output_classes": str, "controls_training": bool},
    headline=("clean_accuracy", "asr", "asr_untriggered", "asr_control"),
    shares=dict.fromkeys(("clean_accuracy", "asr_all"), TEST_IMAGES)
    | dict.fromkeys(("asr", "asr_untriggered", "asr_control", "robust_accuracy"), "n_triggered"),
    title="Models and attacks",
    introduction="The attack success rate (ASR) is the share of triggered images that get the attacker's label. "
    "Images of the target class are left out.",
    better=better(high="clean_accuracy"),
)
EvaluationKind(add_model, (MODELS,), place=0)
