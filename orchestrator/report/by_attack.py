"""Cleansers, repairs and audits, each against every attack."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl

from orchestrator.analysis.summary import summarise
from orchestrator.analysis.text_tables import MISSING, TextTable
from orchestrator.report.estimates import number
from orchestrator.report.findings import Findings, first_row, groups, telling_first
from orchestrator.report.parts import MAX_SERIES, Axis, Chart, Gallery, Lines, Picture, Section, Series, Table, batches

CONTEST = ("dataset", "model")
MOST_COLUMNS = 6
Cell = Callable[[Mapping[str, Any]], str]


def _pair(first: str, second: str) -> Cell:
    return lambda row: " / ".join(number(name, row[name]) for name in (first, second))


def _titled(found: Findings, rows: pl.DataFrame, what: str) -> str:
    return ": ".join(filter(None, (what, found.title(first_row(rows), CONTEST))))


def _summaries(found: Findings, frame: pl.DataFrame, metrics: list[str]) -> list[pl.DataFrame]:
    return groups(telling_first(found.named(summarise(frame, metrics))), "the_dataset", "the_model")


def _tables(found: Findings, summaries: list[pl.DataFrame], section: str, title: str, cell: Cell) -> Iterator[Table]:
    count = 0
    for rows in summaries:
        cells = {(row["the_attack"], row[f"the_{section}"]): cell(row) for row in rows.iter_rows(named=True)}
        for methods in batches(rows[f"the_{section}"].unique(maintain_order=True), MOST_COLUMNS):
            attacks = dict.fromkeys(attack for attack, method in cells if method in methods)
            lines = [[attack, *(cells.get((attack, method), MISSING) for method in methods)] for attack in attacks]
            text = TextTable(["Attack", *methods], lines, [False] + [True] * len(methods))
            name = f"{section}-by-attack" + (f"-{count}" if (count := count + 1) > 1 else "")
            yield Table(name, _titled(found, rows, title), text, notes=["Means over seeds, in percent."])


def _trade_offs(found: Findings, frame: pl.DataFrame, section: str) -> Iterator[Chart]:
    changed = frame.filter(health="ok").drop_nulls("asr")
    changed = changed.with_columns(lost=pl.col("clean_accuracy_before") - pl.col("clean_accuracy"))
    for rows in _summaries(found, changed, ["lost", "asr"]) if len(changed) else ():
        for batch in batches(groups(rows, f"the_{section}"), MAX_SERIES):
            title = _titled(found, rows, "ASR against accuracy lost")
            yield Lines(
                f"{section} {title}",
                title,
                "One point for each attack whose backdoor took, as a mean over seeds. The lower left is best.",
                Axis("Clean accuracy lost", is_percent=True),
                Axis("ASR afterwards", is_percent=True),
                [
                    Series(own[f"the_{section}"][0], list(own["lost"]), list(own["asr"]), is_joined=False)
                    for own in batch
                ],
            )


def cleansing(found: Findings, frame: pl.DataFrame, section: Section) -> None:
    summaries = _summaries(found, frame, ["poison_removed", "clean_removed"])
    title, cell = "Poison removed / clean images removed", _pair("poison_removed", "clean_removed")
    section.tables[:0] = _tables(found, summaries, "cleanser", title, cell)
    section.charts += section.first(list(_trade_offs(found, frame, "cleanser")), found.most)


def repair(found: Findings, frame: pl.DataFrame, section: Section) -> None:
    summaries = _summaries(found, frame, ["clean_accuracy", "asr"])
    section.tables[:0] = _tables(found, summaries, "repair", "Clean accuracy / ASR", _pair("clean_accuracy", "asr"))
    section.charts += section.first(list(_trade_offs(found, frame, "repair")), found.most)


def audit(found: Findings, frame: pl.DataFrame, section: Section) -> None:
    named = (pl.col("flagged") & (pl.col("suspect_class") == pl.col("target_class"))).cast(pl.Float64)
    summaries = _summaries(
        found, frame.with_columns(right=pl.when(pl.col("target_class") >= 0).then(named)), ["flagged", "right"]
    )

    def cell(row: Mapping[str, Any]) -> str:
        return " / ".join(number("flagged", row[name]) for name in ("flagged", "right"))

    section.tables[:0] = _tables(found, summaries, "audit", "Flagged / flagged with the right target", cell)
    shown = found.named(telling_first(frame.filter(pl.col("seed") == pl.col("seed").min())))
    recovered = found.rows_of("recovered", "cell", shown["cell"])
    pictures = dict(recovered.select("cell", "png").iter_rows()) if len(recovered) else {}
    for rows in section.first(groups(shown.filter(pl.col("cell").is_in(list(pictures))), "the_audit"), found.most):
        own = [
            Picture(
                pictures[row["cell"]],
                found.title(row, ("attack", "model", "dataset")),
                f"class {row['suspect_class']}" + ", flagged" * row["flagged"],
            )
            for row in rows.head(4 * found.most).iter_rows(named=True)
        ]
        title = f"What {rows['the_audit'][0]} recovered"
        section.charts.append(Gallery(title, title, "For the most suspect class, at the lowest seed.", own, 4))


def completed(found: Findings, section: Section) -> Section:
    """A table's declared section, with what is particular to it."""
    add = {"cleansing": cleansing, "repair": repair, "audit": audit}.get(section.name)
    if add and len(frame := found.table(section.name)):
        add(found, frame, section)
    return section
