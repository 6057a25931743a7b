"""Find run folders, and say how far each has come."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.results.folder import HEARTBEAT_SECONDS, RunFolder
from orchestrator.storage.location import Location
from orchestrator.storage.node_cache import local_copy
from workers.errors import InputError, suggest

SILENCE_OF_THE_KILLED = 18 * HEARTBEAT_SECONDS
_WHY_PARTIAL = {
    "running": "is still running",
    "unfinished": "is a search that has not ended",
    "failed": "has failed tasks",
    "interrupted": "was interrupted",
    "killed": "gives no sign of life, so it was probably killed",
}


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self.folder.manifest()

    @property
    def is_search(self) -> bool:
        """`tune` keeps no state and no task table, and writes its one table when it ends."""
        return self.manifest.get("kind") == "search"

    @property
    def state(self) -> str:
        """finished, running, failed, interrupted or killed; for a search, finished or unfinished."""
        if self.is_search:
            return "finished" if self.folder.table_file("trials").exists() else "unfinished"
        state = str(self.manifest["state"])
        is_silent = time.time() - self.manifest["updated"] > SILENCE_OF_THE_KILLED
        return "killed" if state == "running" and is_silent else state

    @property
    def caveat(self) -> str | None:
        why = _WHY_PARTIAL.get(self.state)
        return why and f"Partial results: {self.name} {why}. Its tables hold only the rows that are finished."

    def scan(self, table: str) -> pl.LazyFrame | None:
        """The table as it is now, or None if the folder has no such file."""
        file = self.folder.table_file(table)
        if not file.exists():
            return None
        # A sweep replaces its tables as it goes. An open file stays what it was; a path would not.
        with local_copy(file).open("rb") as opened:
            frame = pl.scan_parquet(opened)
        try:
            frame.collect_schema()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{file} is damaged; run its spec again to rewrite it from the store") from error
        return frame


def _is_run(location: Location) -> bool:
    return RunFolder(location).manifest_file.exists()


def _runs_inside(location: Location) -> list[Location]:
    if not location.exists() or location.info().is_file:
        return []
    children = (location / child.base_name for child in location.children() if not child.is_file)
    return [child for child in children if _is_run(child)]


def _runs_at(address: str | Path) -> list[Location]:
    location = Location.of(address)
    if location.local_path:
        location = Location.of(location.local_path.resolve())
    if location.info().is_file:
        raise InputError(f"{address} is a file; give the run's folder, the one that holds run.json")
    if found := [location] if _is_run(location) else _runs_inside(location):
        return found
    parent, _, name = str(address).rstrip("/").rpartition("/")
    parent = parent or "results"
    nearby = [f"{parent}/{run.name}" for run in _runs_inside(Location.of(parent))] if location.local_path else []
    hint = f" {suggest(f'{parent}/{name}', nearby)}" if nearby else ""
    raise InputError(f"there is no run at {address}: neither it nor a folder directly in it has a run.json.{hint}")


def find_runs(*addresses: str | Path) -> list[Run]:
    """Each address is a run or a folder of runs. A run goes by its folder's name, or its path if two share one."""
    found = {str(location): location for address in addresses for location in _runs_at(address)}
    names = [location.name for location in found.values()]
    runs = [Run(at.name if names.count(at.name) == 1 else path, RunFolder(at)) for path, at in found.items()]
    return sorted(runs, key=lambda run: run.name)
