"""A run's tables as the report reads them, and the names that it gives to what was compared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from orchestrator.analysis.ranking import best_settings, rank_settings
from orchestrator.analysis.runs import Run
from orchestrator.analysis.settings import SECTIONS, VICTIM, label, setting_columns, without_unused_options
from orchestrator.analysis.status import Status
from orchestrator.results.glossary import TABLES

FAILURE_WORDS = {"backdoor_failed": "backdoor failed", "collapsed": "collapsed", "diverged": "diverged"}


@dataclass
class Findings:
    run: Run
    most: int
    """Figures of each kind."""
    _tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    def table(self, name: str) -> pl.DataFrame:
        """Empty if the run lacks it."""
        if name not in self._tables:
            scanned = self.run.scan(name)
            self._tables[name] = pl.DataFrame() if scanned is None else without_unused_options(scanned.collect())
        return self._tables[name]

    def rows_of(self, table: str, column: str, values: Iterable[str], kinds: Sequence[str] = ()) -> pl.DataFrame:
        """Some rows of a table that is too large to read whole."""
        scanned = self.run.scan(table)
        if scanned is None:
            return pl.DataFrame()
        scanned = scanned.filter(pl.col("kind").is_in(kinds)) if kinds else scanned
        return scanned.filter(pl.col(column).is_in(list(values))).collect(engine="streaming")

    @cached_property
    def settings(self) -> pl.DataFrame:
        """Every setting in the run, so that a name means the same in all sections."""
        parts = [
            frame.select(setting_columns(frame, VICTIM if name == "perturbation" else SECTIONS)).unique(
                maintain_order=True
            )
            for name, table in TABLES.items()
            if table["has_health"] and len(frame := self.table(name))
        ]
        return pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame()

    @cached_property
    def varying_victims(self) -> list[str]:
        return [part for part in VICTIM if self.settings.select(label(self.settings, part).n_unique()).item() > 1]

    @cached_property
    def status(self) -> Status:
        return Status.of(self.run)

    @cached_property
    def ranking(self) -> pl.DataFrame:
        return self.named(rank_settings(self.table("detection")))

    @cached_property
    def best(self) -> pl.DataFrame:
        """The detection rows of each defence's best setting."""
        return best_settings(self.table("detection"))

    def named(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Adds `the_dataset`, `the_attack` and so on. A failed model says so in its attack's name, which keeps it
        out of every line and cell of healthy ones."""
        names = {f"the_{part}": label(frame, part, self.settings) for part in SECTIONS if part in frame.columns}
        if "attack" in frame.columns:
            attack = names["the_attack"].replace("none", "no backdoor")
            failure = pl.when(pl.col("health") != "ok").then("(" + pl.col("health").replace(FAILURE_WORDS) + ")")
            names["the_attack"] = pl.concat_str(attack, failure, separator=" ", ignore_nulls=True)
        return frame.with_columns(**names)

    def title(self, row: Mapping[str, Any], parts: Iterable[str] = VICTIM) -> str:
        """The attack, and the data set and model if the run has several."""
        return ", ".join(row[f"the_{part}"] for part in parts if part == "attack" or part in self.varying_victims)


def groups(frame: pl.DataFrame, *columns: str) -> list[pl.DataFrame]:
    return frame.partition_by(columns, maintain_order=True) if len(frame) else []


def telling_first(frame: pl.DataFrame) -> pl.DataFrame:
    """Working backdoors come before clean models, and those before failed ones."""
    return frame.sort(pl.col("health") != "ok", pl.col("attack") == "none", maintain_order=True)


def first_row(frame: pl.DataFrame) -> dict[str, Any]:
    return frame.row(0, named=True)
