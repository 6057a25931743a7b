"""The repair stage, and the rows of repair.parquet."""

from dataclasses import dataclass, replace

import polars as pl

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.keys import Key
from orchestrator.kinds.base import TEST_IMAGES, EvaluationKind, Table, better, columns
from orchestrator.stages.defending import COSTS, Defending, add_learning_of, costs_of
from orchestrator.stages.evaluation import Evaluation, before_and_after
from orchestrator.stages.training import model_artifact
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.defenses.model_level import Defender
from workers.metrics import defence_effectiveness
from workers.models.classifier import Classifier
from workers.repairs.base import REPAIRS, Repair

METRICS = ("clean_accuracy", "asr", "robust_accuracy")


@dataclass(frozen=True)
class RepairModel(Job):
    repair: Repair
    defending: Defending
    learnt: Key | None

    def run(self, context: Context) -> Artifact:
        learnt = context.store.get(self.learnt).tensors if self.learnt else {}

        def repaired(model: Classifier, defender: Defender) -> Artifact:
            return model_artifact(self.repair.repaired(model, replace(defender, learnt=learnt)))

        return self.defending.work(context, repaired)


@dataclass(frozen=True)
class SummariseRepair(Job):
    before: Evaluation
    after: Evaluation
    control: Evaluation | None
    learnt: Key | None
    n_calibration: int

    def run(self, context: Context) -> Artifact:
        found = self.before.assess(context)
        row = before_and_after(found, self.after.assess(context), METRICS)
        row |= costs_of(context, self.learnt, self.after.model.weights)
        row |= {"n_clean": len(found.labels), "n_triggered": found.n_triggered, "n_calibration": self.n_calibration}
        if row["asr"] is not None and row["asr_before"] is not None:
            falls = (row[f"{name}_before"] - row[name] for name in ("asr", "clean_accuracy"))
            row["der"] = defence_effectiveness(*falls)
        if self.control and (control := self.control.assess(context)).classifies:
            row["asr_control"] = control.metrics["asr"]
        return Artifact(tables={"repair": pl.DataFrame([row])})


def repaired(victim: Victim, repair: Repair, about: str) -> tuple[Victim, Key | None]:
    """With the entry of what the repair learnt first, if anything."""
    learnt = add_learning_of(victim, repair, "fit", about) if repair.learns() else None
    job = RepairModel(repair, Defending.of(victim), learnt)
    details = job.defending.details(repair.passes(victim.data.info), models=1)
    return replace(victim, about=f"{victim.about}: {about}").changed_by("repair", job, **details), learnt


def add_repairs(victim: Victim) -> None:
    for choice in victim.chosen(REPAIRS):
        (after, learnt), control = repaired(victim, choice.options, str(choice)), victim.control
        evaluations = victim.evaluation(), after.evaluation(), control.evaluation() if control else None
        job = SummariseRepair(*evaluations, learnt, victim.data.info.calibration_size)
        victim.add_rows("summarise", job, [choice.columns])


REPAIR = Table(
    "repair",
    {"health": str}
    | columns(float, "clean_accuracy_before clean_accuracy asr_before asr asr_control")
    | columns(float, "robust_accuracy_before robust_accuracy der")
    | columns(int, "n_clean n_triggered n_calibration")
    | COSTS,
    headline=("clean_accuracy_before", "clean_accuracy", "asr_before", "asr", "der"),
    shares={"clean_accuracy_before": TEST_IMAGES, "robust_accuracy_before": "n_triggered", "der": None},
    title="Repairs",
    introduction="Each repair changes the model's weights, given only the clean calibration images. DER is the mean "
    "of the fall in ASR and the accuracy that is not lost: 50 for doing nothing, and at most 100.",
    reported=("clean_accuracy_before", "clean_accuracy", "asr_before", "asr", "robust_accuracy", "der", "passes"),
    better=better(low="asr passes seconds") | better(high="clean_accuracy robust_accuracy der"),
)
EvaluationKind(add_repairs, (REPAIR,), REPAIRS, place=42)
