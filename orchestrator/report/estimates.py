"""Tables of means with their intervals."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from orchestrator.analysis.firing import never_firing
from orchestrator.analysis.settings import SECTIONS, varying
from orchestrator.analysis.summary import AREAS, is_rate, summarise
from orchestrator.analysis.text_tables import MISSING, TextTable
from orchestrator.report.findings import Findings
from orchestrator.report.parts import Section, Table
from orchestrator.results.glossary import TABLES
from orchestrator.results.words import heading

CONTROL = (
    "The control is the same trigger on the model that was trained without poison. What a detector flags there is "
    "the trigger's look, not a backdoor."
)
NO_CONTROL = "There is no control: it needs the attack none in the spec, on a model that the run trains."
INTERVALS = (
    "Rates are in percent. Brackets hold 95% intervals: t over seeds, which share their test images, or Wilson over "
    "images for a single seed."
)


def number(metric: str, value: float | None) -> str:
    if value is None:
        return MISSING
    if is_rate(metric) or metric == "lead":
        return f"{100 * value:z.1f}"
    if metric == "passes":
        return f"{value:,.0f}"
    return f"{value:.3f}" if metric in (*AREAS, "score") else f"{value:g}"


def _estimate(row: Mapping[str, Any], metric: str) -> str:
    mean, low, high = (row.get(metric + suffix) for suffix in ("", "_low", "_high"))
    if low is None or metric in ("passes_per_image", "passes"):
        return number(metric, mean)
    return f"{number(metric, mean)} [{number(metric, low)}, {number(metric, high)}]"


def estimates_text(rows: pl.DataFrame, names: Sequence[str], metrics: Sequence[str]) -> TextTable:
    """A metric that no row has is left out, and so is an empty note."""
    metrics = [metric for metric in metrics if metric in rows.columns and rows[metric].count()]
    note = ["note"] if "note" in rows.columns and any(rows["note"]) else []
    lines = [
        [*(row[name] for name in names), *(_estimate(row, metric) for metric in metrics), *(row[n] or "" for n in note)]
        for row in rows.iter_rows(named=True)
    ]
    header = [heading(column.removeprefix("the_")) for column in (*names, *metrics, *note)]
    return TextTable(header, lines, [False] * len(names) + [True] * len(metrics) + [False] * len(note))


def estimates_table(
    found: Findings, name: str, title: str, frame: pl.DataFrame, metrics: Iterable[str], remarks: Sequence[str] = ()
) -> Table:
    """One row for each setting, named only by what varies."""
    metrics = [metric for metric in metrics if metric in frame.columns]
    summary = summarise(frame, metrics)
    rows = found.named(summary).with_columns(note=never_firing(summary))
    names = [f"the_{section}" for section in SECTIONS if section in rows.columns]
    is_failed = (rows["health"] != "ok").any()
    shown = {*varying(rows, names), names[-1], *(["the_attack"] if is_failed else [])}
    seeds = ["n"] if (rows["n"] > 1).any() else []
    text = estimates_text(rows, [column for column in names if column in shown], [*seeds, *metrics])
    return Table(name, title, text, summary, [*remarks, INTERVALS])


def control_remarks(frame: pl.DataFrame) -> list[str]:
    if "asr_control" in frame.columns and frame["asr_control"].count():
        return [CONTROL]
    return [NO_CONTROL] if "asr_control" in frame.columns and frame["asr"].count() else []


def declared_section(found: Findings, name: str) -> Section:
    """That of a table which has a title."""
    table = TABLES[name]
    section = Section(name, table["title"], table["introduction"])
    if len(frame := found.table(name)):
        metrics = table["reported"] or table["headline"]
        section.tables.append(estimates_table(found, name, "Every setting", frame, metrics, control_remarks(frame)))
    return section
