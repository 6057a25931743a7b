"""The audit stage, and the rows of audit.parquet and recovered.parquet."""

from dataclasses import dataclass

import polars as pl

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.keys import Key
from orchestrator.kinds.base import EvaluationKind, Table, columns
from orchestrator.stages.defending import COSTS, add_learning_of, costs_of
from orchestrator.stages.evaluation import Evaluation
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.audits.base import AUDITS, Audit
from workers.images import as_png

PICTURE_SIDE = 128


@dataclass(frozen=True)
class SummariseAudit(Job):
    audit: Audit
    learnt: Key
    evaluation: Evaluation

    def _is_backdoored(self, health: str) -> bool | None:
        """Not known of a backdoor that half took, nor of outside weights for which the spec names no trigger."""
        if self.evaluation.attack:
            return health == "ok" or None
        return False if self.evaluation.model.options.epochs and not self.evaluation.model.options.weights else None

    def run(self, context: Context) -> Artifact:
        found, attack = self.evaluation.assess(context), self.evaluation.attack
        row = {name: found.metrics.get(name) for name in ("health", "asr")} | costs_of(context, self.learnt)
        if found.diverged:
            return Artifact(tables={"audit": pl.DataFrame([row])})
        finding = self.audit.judge(context.store.get(self.learnt).tensors)
        row |= {"flagged": finding.flagged, "score": finding.score, "suspect_class": finding.suspect_class}
        row |= {"is_backdoored": self._is_backdoored(found.metrics["health"]), "target_class": attack and attack.target}
        tables = {"audit": pl.DataFrame([row])}
        if finding.trigger is not None:
            tables["recovered"] = pl.DataFrame({"png": [as_png((255 * finding.trigger).round().byte(), PICTURE_SIDE)]})
        return Artifact(tables=tables)


def add_audits(victim: Victim) -> None:
    for choice in victim.chosen(AUDITS):
        learnt = add_learning_of(victim, choice.options, "audit", str(choice))
        victim.add_rows("summarise", SummariseAudit(choice.options, learnt, victim.evaluation()), [choice.columns])


AUDIT = Table(
    "audit",
    {"health": str, "flagged": bool, "is_backdoored": bool}
    | columns(float, "score asr")
    | columns(int, "suspect_class target_class")
    | COSTS,
    headline=("flagged", "score", "asr"),
    shares={"flagged": None},
    title="Audits",
    introduction="Each audit says whether a model has a backdoor, without seeing a triggered image. Scores compare "
    "only within one audit.",
    reported=("flagged", "score", "asr", "passes"),
)
RECOVERED = Table("recovered", {"png": bytes} | columns(str, "subject cell"), is_bulky=True)
EvaluationKind(add_audits, (AUDIT, RECOVERED), AUDITS, place=44)
