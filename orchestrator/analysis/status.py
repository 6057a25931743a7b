"""How far a run's tasks have come, and why any failed."""

import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import polars as pl

from orchestrator.analysis.runs import Run
from orchestrator.analysis.text_tables import TextTable, printable

COUNTS = ("done", "cached", "running", "failed", "left")
MAX_FAILURES_SHOWN = 20
_ADVICE = "Run the same spec again to go on: what is done is kept, and failed tasks are tried anew."


@dataclass(frozen=True)
class Status:
    run: Run
    stages: pl.DataFrame
    """The counts of each stage, and the seconds that its tasks took when they were computed."""
    failures: pl.DataFrame

    @classmethod
    def of(cls, run: Run) -> "Status":
        scanned = run.scan("tasks")
        texts = dict.fromkeys(("stage", "status", "about", "error", "log"), pl.String)
        tasks = pl.DataFrame(schema=texts | {"stored_seconds": pl.Float64}) if scanned is None else scanned.collect()
        left = ["pending", "skipped", *(["running"] if run.state == "killed" else [])]
        status = pl.col("status").replace(left, "left")
        stages = tasks.group_by("stage", maintain_order=True).agg(
            *((status == name).sum().alias(name) for name in COUNTS), seconds=pl.col("stored_seconds").sum()
        )
        failed = tasks.filter(pl.col("status") == "failed")
        return cls(run, stages, failed.select("stage", "about", "error", "log"))

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.run.name,
            "state": self.run.state,
            **{name: self.stages[name].sum() for name in COUNTS},
            "stages": {row.pop("stage"): row for row in self.stages.to_dicts()},
            "failures": self.failures.with_columns(f"{self.run.folder.location}/" + pl.col("log")).to_dicts(),
        }

    def as_text(self) -> str:
        run = self.run
        if run.is_search:
            return f"{printable(run.name)}: a search, {run.state}"
        age = timedelta(seconds=max(0, round(time.time() - run.manifest["updated"])))
        lines = [f"{printable(run.name)}: {run.state}, {run.manifest['cells']:,} cells, last written {age} ago"]
        if len(self.stages):
            total = self.stages.select(pl.exclude("stage").sum(), stage=pl.lit("total"))
            counts = pl.concat([self.stages, total], how="diagonal_relaxed")
            lines.append(TextTable.of(counts.with_columns(pl.col("seconds").round().cast(pl.Int64))).terminal())
        for stage, about, error, log in self.failures.head(MAX_FAILURES_SHOWN).iter_rows():
            lines.append(f"Failed in {stage}: {printable(about)}")
            lines += [f"  {printable(line)}" for line in (error or "").splitlines()]
            lines += [f"  Log: {run.folder.location / log}"] if log else []
        if (more := len(self.failures) - MAX_FAILURES_SHOWN) > 0:
            lines.append(f"{more:,} more failed; --json lists them all.")
        if run.caveat:
            lines.append(printable(run.caveat) + ("" if run.state == "running" else f"\n{_ADVICE}"))
        return "\n".join(lines).rstrip()
