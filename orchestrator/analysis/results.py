"""The tables of one or several runs, as lazy polars frames."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.analysis.roc import roc_curve
from orchestrator.analysis.runs import find_runs
from orchestrator.analysis.sql import execute, mentions
from orchestrator.results.glossary import table_names
from workers.errors import InputError, suggest


class PartialResultsWarning(UserWarning):
    """A run has not finished, so its tables lack rows."""


class Results:
    """Run folders, or folders of runs, read as one. Every table gets a `run` column with the folder's name."""

    def __init__(self, *runs: str | Path, warn: bool = True) -> None:
        """`runs` are paths or URIs. With `warn`, each that has not finished raises a `PartialResultsWarning`."""
        self.runs = find_runs(*runs)
        self.caveats = [run.caveat for run in self.runs if run.caveat]
        for caveat in self.caveats if warn else ():
            warnings.warn(caveat, PartialResultsWarning, stacklevel=2)

    def _scan(self, name: str) -> pl.LazyFrame | None:
        frames = ((run, run.scan(name)) for run in self.runs)
        named = [frame.with_columns(run=pl.lit(run.name)) for run, frame in frames if frame is not None]
        # A run that was written before some component existed lacks that component's columns.
        return pl.concat(named, how="diagonal_relaxed") if named else None

    def table(self, name: str) -> pl.LazyFrame:
        """The table called `name`, such as "detection", with the rows of all the runs."""
        if name not in table_names():
            raise InputError(f"there is no table '{name}'. {suggest(name, table_names())}")
        if (frame := self._scan(name)) is None:
            raise InputError(f"{', '.join(run.name for run in self.runs)}: there is no {name}.parquet")
        return frame

    def sql(self, query: str) -> pl.LazyFrame:
        """Run `query`, one polars SQL statement. It can read only these runs' tables, and writes nothing."""
        # Only the tables that it names are opened, which for a remote run means downloaded.
        scanned = {name: self._scan(name) if mentions(query, name) else pl.LazyFrame() for name in table_names()}
        return execute(query, scanned)

    def roc(self, row: str | Mapping[str, Any]) -> pl.DataFrame:
        """The ROC curve of a row of the detection table, given as its `cell` or as the row itself."""
        cell, run = (row, None) if isinstance(row, str) else (row["cell"], row.get("run"))
        scores = self.table("scores").filter(pl.col("cell") == cell, pl.col("run") == run if run else True)
        found = scores.select("run", "split", "score").collect()
        if found.is_empty():
            raise InputError(f"no image has a score in cell '{cell}'")
        if found["run"].n_unique() > 1:
            raise InputError(f"cell '{cell}' is in several runs; give the whole row, with its `run`")
        return roc_curve(found)
