"""From stored records to the rows of certification.parquet."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.execution.worker import Context
from orchestrator.graph import Job, describe
from orchestrator.spec.entries import Choice
from orchestrator.stages.scoring import Readings
from orchestrator.stages.victim import Exam, Victim
from orchestrator.storage.store import Product
from workers.certified.base import Certifier
from workers.certified.figures import FIGURES, outcomes
from workers.metrics import share

CERTIFICATION_COLUMNS: dict[str, type] = {
    "health": str,
    **dict.fromkeys(FIGURES, float),
    "patch_share": float,
    "passes_per_image": int,
    "n_clean": int,
}


@dataclass(frozen=True)
class SummariseCertificates(Job):
    """Settings that read the same records, and so differ only in arithmetic."""

    certifiers: tuple[Certifier, ...]
    exam: Exam
    readings: Readings

    def inputs(self) -> Iterable[str]:
        return [*self.exam.inputs(), *self.readings.inputs()]

    def run(self, context: Context) -> Product:
        found, evidence = self.exam.assess(context), self.readings.open(context)
        size, rows = self.exam.model.options.image_size, []
        for setting, certifier in enumerate(self.certifiers):
            hits = {} if found.diverged else outcomes(certifier, evidence, found.labels)
            facts = {
                "setting": setting,
                "health": found.figures["health"],
                "patch_share": (certifier.patch_size / size) ** 2,
                "passes_per_image": certifier.usual_passes(size),
                "n_clean": len(found.labels),
            }
            rows.append(facts | {figure: share(images) for figure, images in hits.items()})
        return Product(tables={"certification": pl.DataFrame(rows)})


def add_certification(victim: Victim) -> None:
    alike: dict[object, list[Choice[Any]]] = defaultdict(list)
    for _, choice in sorted(victim.subject.defenses.items()):
        if isinstance(choice.options, Certifier):
            alike[tuple(choice.options.needs().items())].append(choice)
    for choices in alike.values():
        certifiers, exam = tuple(choice.options for choice in choices), victim.exam()
        readings = victim.ask(certifiers[0].needs(), victim.test, "certify")
        identity = [describe(each, victim.graph.digests) for each in certifiers], exam.identity, readings.identity
        job = SummariseCertificates(certifiers, exam, readings)
        victim.add_rows("summarise", job, identity, [choice.columns for choice in choices])
