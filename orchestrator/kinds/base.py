"""How a kind of evaluation is declared. Specs, plans, tables, searches and reports all follow from it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.stages.victim import Victim
from workers.models.options import Model
from workers.registry import Registry, import_all

TEST_IMAGES = "dataset_test_size"


def columns(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


def better(high: str = "", low: str = "") -> dict[str, str]:
    return dict.fromkeys(high.split(), "high") | dict.fromkeys(low.split(), "low")


@dataclass(frozen=True)
class Table:
    """A table of results, which is saved as `name`.parquet."""

    name: str
    columns: Mapping[str, type] | Callable[[], Mapping[str, type]]
    """Those that its tasks fill. One with `headline` metrics needs `health` among them."""
    headline: tuple[str, ...] = ()
    """The metrics that `run` prints."""
    shares: Mapping[str, str | None] = field(default_factory=dict)
    """The metrics that are shares of images, each with the column that says of how many, if any does."""
    title: str | None = None
    """With one, the report gets a section with a table of means over seeds."""
    introduction: str = ""
    reported: tuple[str, ...] = ()
    """The metrics of that table; by default the headline."""
    is_bulky: bool = False
    """Its rows are single images, and leave the options to the rows of the same `cell`."""
    better: Mapping[str, str] = field(default_factory=dict)
    """Whether "high" or "low" values of a metric are better, for bold cells and worst cases.

    The first is the one that `table` shows by default.
    """


@dataclass(frozen=True)
class EvaluationKind:
    """A kind of evaluation, such as detection: its tasks and its `tables`. Making one declares it."""

    plan: Callable[[Victim], None]
    """Adds the tasks for one model, and their rows with `Victim.add_rows`."""
    tables: tuple[Table, ...]
    methods: Registry[Any] | None = None
    """What a spec can name for it, in that registry's section. They derive from `Defense`."""
    check: Callable[[Model], None] = lambda model: None
    """Refuses a model that none of its methods could work on."""
    place: int = 50
    """Among the kinds, in planning and in print."""

    def __post_init__(self) -> None:
        _declared[self.tables[0].name] = self


_declared: dict[str, EvaluationKind] = {}


def kinds() -> list[EvaluationKind]:
    import_all("orchestrator.kinds")
    # A plug-in that has been forgotten takes its kind with it.
    loaded = (kind for kind in _declared.values() if kind.plan.__module__ in sys.modules)
    return sorted(loaded, key=lambda kind: (kind.place, kind.tables[0].name))
