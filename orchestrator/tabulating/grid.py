"""A paper's table: attacks by methods, say, with the spread over seeds and mean and worst-case rows.

It is worked out with the methods across and the cases down, and turned at the end if the methods are to be the rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any, Literal

import polars as pl

from orchestrator.analysis.intervals import CONFIDENCE
from orchestrator.analysis.settings import DIGESTS, setting_columns, varying
from orchestrator.analysis.summary import one_row_per_seed, summarise
from orchestrator.results.glossary import SECTIONS, VICTIM
from orchestrator.tabulating.names import Names
from workers.errors import InputError

Key = tuple[Any, ...]
Best = Literal["high", "low", "none"]
Total = Literal["mean", "worst"]
MAX_CELLS = 20_000


@dataclass(frozen=True)
class Cell:
    """One metric in one place of the table."""

    seeds: Mapping[int, float]
    """Each seed's value. Those of failed models are here only if no seed's model is healthy."""
    value: float | None = None
    interval: tuple[float, float] | None = None
    failure: str | None = None
    """The `health` of its models, if none is healthy."""
    is_oracle: bool = False
    part: str | None = None
    """Such as "2 of 3 seeds", if it stands on less than the cells beside it."""
    is_best: bool = False
    basis: tuple[frozenset[int], ...] = ()
    """For each case, the seeds that it stands on."""
    problems: frozenset[Key] = frozenset()
    """The data, attack, model and patch size that it is about."""

    @property
    def counts(self) -> bool:
        return self.value is not None and not self.failure


@dataclass(frozen=True)
class Grid:
    """`cells` is keyed by case, method and metric. A total's case is its name alone."""

    cases: Sequence[Key]
    totals: Sequence[Total]
    methods: Sequence[Key]
    metrics: Sequence[str]
    cells: Mapping[tuple[Key | Total, Key, str], Cell]
    notes: Sequence[str]


def _is_victim(column: str) -> bool:
    return column.partition("_")[0] in (*VICTIM, "seed")


def _sets_the_problem(column: str) -> bool:
    return column.partition("_")[0] in VICTIM or column == "defense_patch_size"


def is_method(column: str) -> bool:
    return column.partition("_")[0] in set(SECTIONS) - set(VICTIM)


def _briefly(columns: list[str]) -> str:
    """Where the components differ, so do their options."""
    return ", ".join(each for each in columns if each in SECTIONS or each.partition("_")[0] not in columns)


def _refuse_mixtures(frame: pl.DataFrame, settings: list[str], places: list[str]) -> None:
    if not settings:
        return
    counts = frame.group_by(*places, pl.lit(0)).agg(pl.col(settings).n_unique().name.suffix(":"))
    if mixed := [column for column in settings if (counts[f"{column}:"] > 1).any()]:
        raise InputError(
            f"one cell would hold several settings, which differ in {_briefly(mixed)}. Add that to the rows or the "
            "columns, or choose one value with `where`"
        )


def _cell_of(rows: Sequence[Mapping[str, Any]], summary: Mapping[str, Any], metric: str, seeds: int) -> Cell:
    """Beside intervals over seeds, one seed's narrower interval over images would mislead."""
    healthy = [row for row in rows if row["health"] == "ok"]
    values = {row["seed"]: float(row[metric]) for row in healthy or rows if row[metric] is not None}
    ends = summary.get(f"{metric}_low"), summary.get(f"{metric}_high")
    return Cell(
        values,
        fmean(values.values()) if values else None,
        None if None in ends or len(values) < min(2, seeds) else ends,  # type: ignore[arg-type]
        None if healthy else " or ".join(sorted({row["health"] for row in rows})),
        any(value is True for column, value in rows[0].items() if column.endswith("_oracle")),
        f"{len(values)} of {seeds} seeds" if 0 < len(values) < seeds else None,
        basis=(frozenset(values if healthy else ()),),
        problems=frozenset([tuple(value for column, value in rows[0].items() if _sets_the_problem(column))]),
    )


def _mean(cells: Sequence[Cell], metric: str) -> Cell:
    """Its spread is that of each seed's own mean, so it has one only where all cells have the same seeds."""
    value = fmean(cell.value for cell in cells if cell.value is not None)
    if any(cell.seeds.keys() != cells[0].seeds.keys() for cell in cells):
        return Cell({}, value)
    seeds = {seed: fmean(cell.seeds[seed] for cell in cells) for seed in cells[0].seeds}
    summary = summarise(pl.DataFrame({"seed": list(seeds), "health": "ok", metric: list(seeds.values())}), metric)
    ends = summary.select(f"{metric}_low", f"{metric}_high").row(0)
    return Cell(seeds, value, None if None in ends else ends)


def _total(total: Total, cells: Sequence[Cell], metric: str, best: Best) -> Cell:
    if not (counted := [cell for cell in cells if cell.counts]) or (total == "worst" and best == "none"):
        return Cell({})
    worst = (min if best == "high" else max)(counted, key=lambda cell: cell.value or 0)
    part = f"{len(counted)} of {len(cells)}" if len(counted) < len(cells) else None
    return replace(
        _mean(counted, metric) if total == "mean" else worst,
        is_oracle=any(cell.is_oracle for cell in counted),
        part=part or ("some seeds" if any(cell.part for cell in counted) else None),
        basis=tuple(seeds for cell in cells for seeds in cell.basis or [frozenset()]),
        problems=frozenset().union(*(cell.problems for cell in counted)),
    )


@dataclass(frozen=True)
class Metric:
    name: str
    best: Best
    scale: int
    digits: int
    is_ranked_anyway: bool = False
    """Whether methods compete even if they ran on different data or models."""


def _with_best(cells: Sequence[Cell], metric: Metric) -> list[Cell]:
    """Cells that print alike tie. An oracle does not compete, nor one that lacks a case or seed that another has."""
    counted = {place: cell for place, cell in enumerate(cells) if cell.counts and not cell.is_oracle}
    whole = tuple(frozenset().union(*each) for each in zip(*(cell.basis for cell in counted.values()), strict=True))
    rivals = {place: cell for place, cell in counted.items() if cell.basis == whole}
    is_fair = metric.is_ranked_anyway or len({cell.problems for cell in rivals.values()}) == 1
    if metric.best == "none" or len(rivals) < 2 or not is_fair:
        return list(cells)
    shown = {place: round(metric.scale * (cell.value or 0), metric.digits) for place, cell in rivals.items()}
    top = (max if metric.best == "high" else min)(shown.values())
    return [replace(cell, is_best=shown.get(place) == top) for place, cell in enumerate(cells)]


def _measured(
    frame: pl.DataFrame, places: list[str], keys: list[str], metrics: Sequence[str]
) -> Iterator[tuple[Key, str, Cell]]:
    summary = summarise(frame, metrics, by=[*places, *keys]).filter(health="ok")
    summaries = {tuple(row[place] for place in places): row for row in summary.iter_rows(named=True)}
    seeds, oracles = frame["seed"].n_unique(), [column for column in frame.columns if column.endswith("_oracle")]
    problem = varying(
        frame, (each for each in filter(_sets_the_problem, frame.columns) if each not in DIGESTS.values())
    )
    narrow = frame.select(dict.fromkeys([*places, "seed", "health", *metrics, *oracles, *problem]).keys())
    for place, rows in narrow.partition_by(places, as_dict=True).items():
        own = rows.to_dicts()
        for metric in metrics:
            yield place, metric, _cell_of(own, summaries.get(place, {}), metric, 1 if "seed" in keys else seeds)


def lay_out(
    frame: pl.DataFrame, down: Names, across: Names, metrics: Sequence[Metric], totals: Sequence[Total]
) -> Grid:
    """`down` names the cases and `across` the methods."""
    axes, names = [*down.columns, *across.columns], [metric.name for metric in metrics]
    settings = [*setting_columns(frame), *{"epoch"} & {*frame.columns}]
    frame = one_row_per_seed(frame, list(dict.fromkeys([*settings, *axes, "health"])), names)
    frame = frame.with_columns(*down.labels, *across.labels)
    places = [*down.places, *across.places]
    _refuse_mixtures(frame, unseen := varying(frame, settings), places)
    is_control = pl.col("attack") == "none"
    cases = frame.sort(is_control, maintain_order=True).select(down.places).unique(maintain_order=True).rows()
    methods = frame.select(across.places).unique(maintain_order=True).rows() if across.places else [()]
    if len(cases) * len(methods) * len(metrics) > MAX_CELLS:
        raise InputError(f"a table is for up to {MAX_CELLS:,} cells; choose fewer rows with `where`")
    split = len(down.places)
    cells: dict[tuple[Key | Total, Key, str], Cell] = {
        (place[:split], place[split:], metric): cell for place, metric, cell in _measured(frame, places, axes, names)
    }
    cells = dict.fromkeys(product(cases, methods, names), Cell({})) | cells

    def line(case: Key | Total) -> list[Cell]:
        return [cells[case, method, name] for method in methods for name in names]

    poisoned = set(frame.filter(~is_control).select(down.places).rows())
    controls = set(cases) - poisoned if poisoned else set()
    cases = [case for case in cases if case not in controls or any(cell.value is not None for cell in line(case))]
    attacked = [case for case in cases if case not in controls]
    pooled = [case for case in attacked if any(cell.counts for cell in line(case))]
    totals = totals if len(attacked) > 1 else ()
    for total, method, metric in product(totals, methods, metrics):
        own = [cells[case, method, metric.name] for case in pooled]
        cells[total, method, metric.name] = _total(total, own, metric.name, metric.best)
    contests: dict[Key, list[Key]] = defaultdict(list)
    for method in methods:
        contests[tuple(name for name, at in zip(method, across.columns, strict=True) if _is_victim(at))].append(method)
    for case, metric, contest in product([*cases, *totals], metrics, contests.values()):
        rivals = [(case, method, metric.name) for method in contest]
        marked = _with_best([cells[key] for key in rivals], metric)
        cells.update(zip(rivals, marked, strict=True))
    left_out = [" ".join(map(str, case)) for case in cases if case not in pooled]
    notes = [f"Totals leave out {', '.join(left_out)}."] if totals and left_out else []
    shown = {column.partition("_")[0] for column in axes if column in SECTIONS}
    if hidden := [each for each in unseen if each not in axes and each.partition("_")[0] not in shown]:
        notes.append(f"Cells also differ in {_briefly(hidden)}.")
    return Grid(cases, totals, methods, names, cells, [*notes, *down.notes, *across.notes])


def spread_note(spread: str, seeds: int) -> str:
    means = "One seed." if seeds == 1 else f"Means over {seeds} seeds"
    if spread == "interval":
        over = "Wilson's, over images" if seeds == 1 else "Student's t"
        return f"{means.rstrip('.')}, with {CONFIDENCE:.0%} intervals ({over})."
    return means if seeds == 1 else f"{means}{', ± their standard deviation' * (spread == 'deviation')}."
