"""From what a user asks for to a paper's table."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

import polars as pl

from orchestrator.analysis.results import Results
from orchestrator.analysis.settings import label
from orchestrator.analysis.sql import explaining
from orchestrator.analysis.summary import AREAS, is_rate
from orchestrator.results.glossary import SECTIONS, TABLES, VICTIM
from orchestrator.tabulating.grid import Best, Metric, Total, is_method, lay_out, spread_note
from orchestrator.tabulating.names import Names
from orchestrator.tabulating.paper_table import PaperTable, Spread
from workers.errors import InputError, suggest

Words = str | Sequence[str]
MAX_DIGITS = 12
TOTALS: dict[str, Sequence[str]] = {"both": get_args(Total), "none": ()}


def _words(given: Words | None) -> list[str]:
    parts = [given] if isinstance(given, str) else given or ()
    return list(dict.fromkeys(word.lower() for part in parts for word in part.replace(",", " ").split()))


def _among(words: Iterable[str], valid: Sequence[str], what: str) -> None:
    for word in words:
        if word not in valid:
            raise InputError(f"there is no {what} '{word}'. {suggest(word, valid)}")


def _source(results: Results, values: list[str], source: str | None) -> str:
    """The one table with rows that has these metrics. One of methods comes before that of the models alone."""
    usable = [name for name, table in TABLES.items() if table["has_health"]]
    if source:
        _among([source := source.lower()], usable, "table of metrics")
        return source
    scans = {name: results.table(name) for name in usable if any(run.scan(name) is not None for run in results.runs)}
    held = {name: scan.collect_schema().names() for name, scan in scans.items() if len(scan.head(1).collect())}
    _among(values, sorted({column for columns in held.values() for column in columns}), "metric")
    fitting = [name for name in held if set(values) <= set(held[name]) and TABLES[name]["headline"]]
    if len(fitting := [name for name in fitting if name != "models"] or fitting) != 1:
        raise InputError(f"say which table to take the rows from: {', '.join(fitting or held) or 'none has any'}")
    return fitting[0]


def _usual_metric(source: str) -> list[str]:
    table = TABLES[source]
    return list(table.get("better") or table["headline"])[:1]


def _metric(frame: pl.DataFrame, source: str, name: str, best: Best | None, digits: int | None) -> Metric:
    kind = frame.schema[name]
    if not (kind.is_numeric() or kind == pl.Boolean):
        raise InputError(f"{name} is not a number, so it can only name rows or columns")
    declared = TABLES[source].get("better", {}).get(name, "none")
    usual = 3 if name in AREAS or (kind.is_float() and not is_rate(name) and name != "seconds") else int(is_rate(name))
    return Metric(name, best or declared, 100 if is_rate(name) else 1, usual if digits is None else digits, bool(best))


def table(
    runs: str | Path | Sequence[str | Path],
    values: Words | None = None,
    rows: Words | None = None,
    columns: Words | None = None,
    *,
    source: str | None = None,
    where: str | None = None,
    spread: Spread = "deviation",
    totals: Words = ("mean", "worst"),
    best: Best | None = None,
    digits: int | None = None,
    names: Mapping[str, str] | None = None,
) -> PaperTable:
    """A table for a paper. Only seeds are averaged in a cell, and failed, missing and oracle cells are marked.

    Args:
        runs: Run folders or folders of runs, as paths or URIs.
        values: The metrics in each cell, such as "tpr" or ["clean_accuracy", "asr"]; by default the table's main one.
        rows: The columns of results that name a row; by default the attack, and the data set or model if it varies.
        columns: Those that name a column; by default the method.
        source: The table to read, such as "repair"; by default the one that has the `values`.
        where: An SQL condition on its rows.
        spread: What follows a mean: the standard deviation over seeds, a 95% interval, or nothing.
        totals: "mean", "worst", both or neither. They are over the side that does not name the methods.
        best: Whether "high" or "low" values are best, for bold and for the worst case; by default as the metric says.
        digits: Decimals.
        names: What to print in place of some names, such as {"fused": "Ours"}.
    """
    results = Results(*([runs] if isinstance(runs, str | Path) else runs), warn=False)
    wanted = [each for word in _words(totals) for each in TOTALS.get(word, [word])]
    _among(wanted, get_args(Total), "total")
    _among([spread], get_args(Spread), "spread")
    _among([best or "none"], get_args(Best), "kind of best")
    if not 0 <= (digits or 0) <= MAX_DIGITS:
        raise InputError(f"digits must be from 0 to {MAX_DIGITS}")
    source = _source(results, values := _words(values), source)
    with explaining({}):
        scanned = results.table(source)
        frame = (results.sql(f'SELECT * FROM "{source}" WHERE {where}') if where else scanned).collect()
    if not len(frame):
        raise InputError(f"{source} has no row" + (f" where {where}" if where else ""))
    values, down, across = values or _usual_metric(source), _words(rows), _words(columns)
    if not values:
        raise InputError(f"say which of the metrics of {source} the cells are to hold")
    _among([*values, *down, *across], frame.columns, f"column in {source} called")
    given = {*down, *across}
    victims = [each for each in VICTIM if each == "attack" or frame.select(label(frame, each).n_unique()).item() > 1]
    free = [each for each in (*victims, *SECTIONS[len(VICTIM) :]) if each in frame.columns and each not in given]
    if columns is None:
        is_turned = any(map(is_method, down))
        across = [each for each in free if is_method(each) != is_turned]
    if rows is None:
        down = [each for each in free if each not in across]
    if not down or len({*down, *across, *values}) < len(down + across + values):
        raise InputError("a table needs rows, and nothing can be more than one of a row, a column and a value")
    is_turned = bool(across) and any(map(is_method, down)) and not any(map(is_method, across))
    sides = Names.of(frame, down, down + across, True), Names.of(frame, across, down + across, False)
    cases, methods = reversed(sides) if is_turned else sides
    metrics = [_metric(frame, source, name, best, digits) for name in values]
    has_totals = not any(map(is_method, cases.columns))
    kept: list[Total] = [each for each in get_args(Total) if each in wanted and has_totals]
    kept = [each for each in kept if each == "mean" or any(metric.best != "none" for metric in metrics)]
    grid = lay_out(frame, cases, methods, metrics, kept)
    if not grid.cases:
        raise InputError(f"no row has a value for {' or '.join(values)}")
    remarks = [spread_note(spread, 1 if "seed" in given else frame["seed"].n_unique()), *results.caveats]
    return PaperTable(grid, metrics, down, across, is_turned, spread, dict(names or {}), remarks)
