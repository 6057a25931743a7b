"""What a report is made of. Sections fill these with numbers; drawing and the page turn them into files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import TypeVar

import polars as pl

from orchestrator.analysis.text_tables import TextTable

Item = TypeVar("Item")
MAX_SERIES = 8
"""As many as there are colours that colour-blind readers tell apart."""


@dataclass(frozen=True)
class Axis:
    label: str
    is_percent: bool = False
    is_log: bool = False
    ticks: Sequence[float] = ()


@dataclass(frozen=True)
class Series:
    name: str
    """Series of one name share a colour and a marker."""
    x: Sequence[float]
    y: Sequence[float]
    metric: str = ""
    """Series of one metric share a line style."""
    intervals: tuple[Sequence[float | None], Sequence[float | None]] | None = None
    marked: tuple[float, float] | None = None
    """If given, the only point that gets a marker."""
    point_names: Sequence[str] = ()
    is_joined: bool = True


@dataclass(frozen=True)
class Chart:
    name: str
    """Its Latin letters and digits become the name of its files."""
    title: str
    caption: str


@dataclass(frozen=True)
class Lines(Chart):
    x: Axis
    y: Axis
    series: Sequence[Series]
    has_diagonal: bool = False
    is_zoomed: bool = False
    """If not, the y axis runs from 0 to 1."""


@dataclass(frozen=True)
class HeatMap(Chart):
    x_label: str
    y_label: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float | None]]
    """Fractions."""
    value_label: str
    is_percent: bool = True
    least: float = 0.0
    """The value at which the colours begin."""


@dataclass(frozen=True)
class Histogram(Chart):
    x_label: str
    edges: Sequence[float]
    shares: dict[str, Sequence[float]]
    threshold: float | None
    threshold_label: str


@dataclass(frozen=True)
class Bars(Chart):
    x_label: str
    values: dict[str, float]


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    title: str
    text: TextTable
    data: pl.DataFrame | None = None
    """The unrounded numbers, for the CSV file. Without them, it gets the text."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    png: bytes | None
    title: str
    detail: str = ""
    span: int = 1
    """How many pictures wide its caption may be."""


@dataclass(frozen=True)
class Gallery(Chart):
    pictures: Sequence[Picture]
    across: int = 6


@dataclass
class Section:
    name: str
    title: str
    introduction: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    left_out: int = 0

    def __bool__(self) -> bool:
        return bool(self.charts or self.tables)

    def first(self, items: Sequence[Item], most: int) -> list[Item]:
        """Keeps count of the rest, so that the page can say that there are more."""
        self.left_out += max(0, len(items) - most)
        return list(items[:most])


def in_turn(groups: Iterable[Sequence[Item]]) -> list[Item]:
    """The first of each group, then the second of each, so that a cut leaves every group something."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def staggered(groups: Iterable[Sequence[Item]]) -> list[Item]:
    """As `in_turn`, but each group starts one item further on, so that the first few differ in both respects."""
    return in_turn(
        [*group[index % len(group) :], *group[: index % len(group)]] for index, group in enumerate(filter(None, groups))
    )


def batches(items: Iterable[Item], size: int) -> list[list[Item]]:
    remaining = iter(items)
    return list(iter(lambda: list(islice(remaining, size)), []))
