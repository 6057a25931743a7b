"""From stored records to the rows of certification.parquet."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.kinds.base import TEST_IMAGES, EvaluationKind, Table, better, columns
from orchestrator.spec.entries import Choice
from orchestrator.stages.evaluation import Evaluation
from orchestrator.stages.scoring import Outputs
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.certified.base import CERTIFIERS, Certifier
from workers.certified.footprint import stored_patch_size
from workers.certified.metrics import METRICS, outcomes
from workers.metrics import share


@dataclass(frozen=True)
class SummariseCertificates(Job):
    """Settings that read the same records, and so differ only in arithmetic."""

    version: ClassVar[int] = 2

    certifiers: tuple[Certifier, ...]
    evaluation: Evaluation
    outputs: Outputs
    stored_shape: tuple[int, int]

    def run(self, context: Context) -> Artifact:
        found, evidence = self.evaluation.assess(context), self.outputs.open(context)
        takes, rows = self.evaluation.model.options.takes, []
        for setting, certifier in enumerate(self.certifiers):
            hits = {} if found.diverged else outcomes(certifier, evidence, found.labels)
            shared = {
                "setting": setting,
                "health": found.metrics["health"],
                "patch_share": math.prod(certifier.patch_size / side for side in takes.shape),
                "stored_patch_size": stored_patch_size(certifier.patch_size, self.stored_shape, takes),
                "passes_per_image": certifier.usual_passes(takes.shape),
                "n_clean": len(found.labels),
            }
            rows.append(shared | {metric: share(images) for metric, images in hits.items()})
        return Artifact(tables={"certification": pl.DataFrame(rows)})


def add_certification(victim: Victim) -> None:
    alike: dict[object, list[Choice[Any]]] = defaultdict(list)
    for choice in sorted(victim.chosen(CERTIFIERS), key=lambda choice: choice.identity):
        alike[tuple(choice.options.needs().items())].append(choice)
    for choices in alike.values():
        certifiers, evaluation = tuple(choice.options for choice in choices), victim.evaluation()
        outputs = victim.ask(certifiers[0].needs(), victim.test, "certify")
        job = SummariseCertificates(certifiers, evaluation, outputs, victim.data.info.shape)
        victim.add_rows("summarise", job, [choice.columns for choice in choices])


_SHARES = """undefended_accuracy clean_accuracy certified_accuracy clean_alert_rate
    attacked_undefended_accuracy attacked_alert_rate fooled_rate"""
CERTIFICATION = Table(
    "certification",
    {"health": str}
    | dict.fromkeys((*METRICS, "patch_share"), float)
    | columns(int, "stored_patch_size passes_per_image n_clean"),
    headline=("undefended_accuracy", "clean_accuracy", "certified_accuracy"),
    shares=dict.fromkeys(_SHARES.split(), TEST_IMAGES),
    better=better(high="certified_accuracy clean_accuracy", low="clean_alert_rate fooled_rate passes_per_image"),
)
EvaluationKind(add_certification, (CERTIFICATION,), CERTIFIERS, place=30)
