"""What differs between two runs: their specs, their versions and their results."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.analysis.runs import Run
from orchestrator.analysis.settings import label, setting_columns, varying
from orchestrator.analysis.spec_differences import changes, digests_of, spec_of, versions_of
from orchestrator.analysis.text_tables import TextTable, cell_text, printable
from orchestrator.results.glossary import SECTIONS, TABLES

ROWS_SHOWN = 20
NO_RESULTS = ("subject", "cell", "seconds")
SIDE, ROW, NAME = "the side", "the row", "the name"


def _identifying(frame: pl.DataFrame) -> list[str]:
    return [*setting_columns(frame), *(each for each in ("seed", "epoch") if each in frame.columns)]


def _paired(frame: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The rows whose keys each side has exactly once, the first side's before the second's, in one order."""
    is_pair = (pl.len().over(keys) == 2) & (pl.col(SIDE).n_unique().over(keys) == 2)
    return frame.filter(is_pair).sort(SIDE, pl.col(ROW).min().over(keys))


def _pairs(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Rows of equal settings pair first. The rest pair if they differ only in what the variation changed."""
    yield (same := _paired(frame, keys := _identifying(frame)))
    rest = frame.join(same, ROW, how="anti")
    first, second = rest.filter(~pl.col(SIDE)), rest.filter(SIDE)

    def is_changed(column: str) -> bool:
        if column in SECTIONS and frame.group_by(SIDE).agg(pl.col(column).n_unique())[column].max() != 1:
            return False
        return column not in ("seed", "epoch") and set(first[column]) != set(second[column])

    yield _paired(rest, [column for column in keys if not is_changed(column)])


def _names(frame: pl.DataFrame) -> pl.Series:
    parts = frame.select(
        *(label(frame, section) for section in SECTIONS if section in frame.columns),
        *(pl.format(f"{each} {{}}", each).alias(each) for each in ("seed", "epoch") if each in frame.columns),
        *{"perturbation"} & {*frame.columns},
    )
    shown = [each for each in parts.columns if each in ("attack", *SECTIONS[3:]) or varying(parts, [each])]
    return parts.select(pl.concat_str(shown, separator=", ", ignore_nulls=True).alias(NAME)).to_series()


def _compared(table: str, first: pl.DataFrame, second: pl.DataFrame) -> dict[str, Any]:
    """A column that a run of an earlier release lacks is not compared."""
    sides = [each.with_columns(pl.lit(bool(side)).alias(SIDE)) for side, each in enumerate((first, second))]
    frame = pl.concat(sides, how="diagonal_relaxed").with_row_index(ROW)
    frame = frame.with_columns(pl.concat([_names(each) for each in frame.partition_by(SIDE)]))
    metrics = [each for each in first.columns if each in second and each not in (*_identifying(frame), *NO_RESULTS)]
    pairs = list(_pairs(frame))
    a, b = (pl.concat(each.filter(pl.col(SIDE) == side) for each in pairs) for side in (False, True))
    changed = [
        {"row": a[NAME][row], "metric": metric, "first": a[metric][row], "second": b[metric][row]}
        for metric in metrics
        for row in a[metric].ne_missing(b[metric]).arg_true()
    ]
    alone = frame.join(pl.concat(pairs), ROW, how="anti", maintain_order="left")
    return {
        "table": table,
        "paired": len(a),
        "changes": changed,
        "only_first": alone.filter(~pl.col(SIDE))[NAME].to_list(),
        "only_second": alone.filter(SIDE)[NAME].to_list(),
    }


def _importance(table: str, change: dict[str, Any]) -> tuple[bool, bool, float]:
    a, b = change["first"], change["second"]
    size = abs(a - b) if isinstance(a, float) and isinstance(b, float) else 0
    return change["metric"] != "health", change["metric"] not in TABLES[table]["headline"], -size


def _values(values: list[Any]) -> str:
    return ", ".join(cell_text(each) if isinstance(each, bool | None) else str(each) for each in values) or "-"


@dataclass(frozen=True)
class Differences:
    runs: tuple[str, str]
    spec: list[dict[str, Any]]
    versions: list[dict[str, Any]]
    results: list[dict[str, Any]]

    @classmethod
    def of(cls, first: Run, second: Run) -> "Differences":
        runs, results = (first, second), []
        specs = [{**spec_of(run), **digests_of(run)} for run in runs]
        for table in (name for name, about in TABLES.items() if about["has_health"]):
            frames = [pl.DataFrame() if (scanned := run.scan(table)) is None else scanned.collect() for run in runs]
            if (filled := next((frame for frame in frames if len(frame)), None)) is not None:
                results.append(_compared(table, *(frame if len(frame) else filled.clear() for frame in frames)))
        return cls((first.name, second.name), changes(*specs), changes(*map(versions_of, runs)), results)

    def _table(self, header: list[str], rows: list[list[str]]) -> str:
        return TextTable([*header, *self.runs], rows, [False] * (len(header) + 2)).terminal()

    def _of_results(self, found: dict[str, Any]) -> Iterator[str]:
        changed = sorted(found["changes"], key=lambda each: _importance(found["table"], each))
        count = f"{len(changed):,} values differ" if changed else "no value differs"
        yield f"{found['table']}: {count} in {found['paired']:,} paired rows.\n"
        if changed:
            lines = [[each["row"], each["metric"], *_exactly(each["first"], each["second"])] for each in changed]
            yield self._table(["Row", "Metric"], lines[:ROWS_SHOWN])
        if len(changed) > ROWS_SHOWN:
            yield f"These are the first {ROWS_SHOWN}, largest headline changes first; --json gives all.\n"
        for run, alone in zip(self.runs, (found["only_first"], found["only_second"]), strict=True):
            more = f"; and {len(alone) - ROWS_SHOWN:,} more" if len(alone) > ROWS_SHOWN else ""
            yield from [printable(f"Only in {run}: {'; '.join(alone[:ROWS_SHOWN])}{more}.") + "\n"] if alone else ()

    def as_text(self) -> str:
        parts = []
        for title, found in ("Specs", self.spec), ("Versions and machines", self.versions):
            lines = [[each["key"], _values(each["first"]), _values(each["second"])] for each in found]
            parts.append(self._table([title], lines) if lines else f"{title} are the same.\n")
        return "\n".join([*parts, *("".join(self._of_results(each)) for each in self.results)])


def _exactly(first: object, second: object) -> list[str]:
    """With enough digits to tell them apart."""
    rounded = [cell_text(first), cell_text(second)]
    return rounded if rounded[0] != rounded[1] else [repr(first), repr(second)]
