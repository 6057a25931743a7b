"""What went wrong, and where the time went."""

import polars as pl

from orchestrator.analysis.firing import firing_columns
from orchestrator.analysis.text_tables import TextTable
from orchestrator.report.estimates import estimates_text
from orchestrator.report.findings import FAILURE_WORDS, Findings
from orchestrator.report.parts import Bars, Section, Table
from orchestrator.results.words import duration

SLOWEST_SHOWN = 8
MEANINGS = (
    "A backdoor failed if its ASR is less than halfway from the ASR without the trigger to 100%. A model has "
    "collapsed if it gives nearly all images one label, and diverged if its loss or logits are not finite. Such "
    "models keep rows and lines of their own in this report."
)


def failed_models(found: Findings) -> pl.DataFrame:
    """Those of the models table, and those that were sound until they were cleansed and trained again."""
    if not len(models := found.table("models")):
        return models
    failed = models.filter(pl.col("health") != "ok")
    if len(cleansing := found.table("cleansing")):
        retrained = cleansing.filter(pl.col("health") != "ok").join(failed, "subject", how="anti")
        failed = pl.concat([failed, retrained], how="diagonal_relaxed")
    return failed


def _failed_table(found: Findings, failed: pl.DataFrame) -> Table:
    note = pl.col("health").replace(FAILURE_WORDS)
    rows = found.named(failed.with_columns(note=note, health=pl.lit("ok")))
    if "cleanser" in rows.columns:
        rows = rows.with_columns(note=pl.concat_str("note", " after " + pl.col("the_cleanser"), ignore_nulls=True))
    names = [f"the_{part}" for part in ("dataset", "attack", "model") if part in ("attack", *found.varying_victims)]
    text = estimates_text(rows, names, ["seed", "clean_accuracy", "asr", "asr_untriggered"])
    return Table("failed-models", "Models that cannot be taken at face value", text, failed, [MEANINGS])


def _silent_table(found: Findings) -> list[Table]:
    detection = found.table("detection")
    firing = firing_columns(detection)
    if not firing or not len(silent := detection.filter(pl.any_horizontal(~pl.col(firing)))):
        return []
    counts = detection.group_by("defense", maintain_order=True).agg((~pl.col(firing)).sum(), rows=pl.len())
    lines = [
        [
            row["defense"],
            column.removesuffix("can_fire").strip("_") or "its only one",
            f"{row[column]:,} of {row['rows']:,}",
        ]
        for row in counts.iter_rows(named=True)
        for column in firing
        if row[column]
    ]
    remark = "Clean calibration images reach the most extreme score there is, so no image can pass the threshold."
    text = TextTable(["Defence", "Threshold", "Rows"], lines, [False, False, True])
    return [Table("never-fires", "Thresholds that can never fire", text, silent, [remark])]


def problems(found: Findings) -> Section:
    section = Section("problems", "Problems")
    if len(failures := found.status.failures):
        lines = failures.fill_null("").rows()
        text = TextTable(["Stage", "Task", "Cause", "Log"], lines, [False] * 4)
        remark = "What depends on them is missing from this report. Running the spec again retries them."
        section.tables.append(Table("failures", "Failed tasks", text, failures, [remark]))
    if len(failed := failed_models(found)):
        section.tables.append(_failed_table(found, failed))
    section.tables += _silent_table(found)
    return section


def timing(found: Findings) -> Section:
    section = Section(
        "time",
        "Where the time went",
        "Times are summed over tasks, so they exceed the clock's when tasks run side by side. A cached task counts "
        "with the time that it took when this run computed it.",
    )
    if not len(tasks := found.table("tasks")) or not len(timed := tasks.filter(pl.col("stored_seconds") > 0)):
        return section
    untimed = tasks.filter(pl.col("stored_seconds").is_null(), status="cached")
    caption = f"{len(untimed):,} tasks that other runs computed have no time here." if len(untimed) else ""
    stages = found.status.stages.filter(pl.col("seconds") > 0).sort("seconds", descending=True)
    unit, seconds = ("Minutes", 60) if stages["seconds"][0] > 300 else ("Seconds", 1)
    values = {stage: total / seconds for stage, total in stages.select("stage", "seconds").iter_rows()}
    section.charts = section.first([Bars("time", "Time by stage", caption, f"{unit} of task time", values)], found.most)
    slowest = (
        timed.sort("stored_seconds", descending=True).head(SLOWEST_SHOWN).select("stage", "about", "stored_seconds")
    )
    lines = [[stage, about, duration(spent)] for stage, about, spent in slowest.iter_rows()]
    text = TextTable(["Stage", "Task", "Time"], lines, [False, False, True])
    section.tables.append(Table("slowest", "The slowest tasks", text, slowest))
    return section
