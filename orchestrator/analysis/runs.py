"""Find run folders, and say how far each has come."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.results.folder import HEARTBEAT_SECONDS, RERUN, RunFolder, text_checksum
from orchestrator.results.glossary import TABLES, learn
from orchestrator.storage.checksums import DamagedFileError
from orchestrator.storage.location import Location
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
        if "glossary" in (manifest := self.folder.manifest()):
            learn(manifest["glossary"])
        return manifest

    @property
    def is_search(self) -> bool:
        """`tune` keeps no state and no task table, and writes its one table when it ends."""
        return self.manifest.get("kind") == "search"

    @property
    def state(self) -> str:
        """finished, running, failed, interrupted or killed; for a search, finished or unfinished."""
        if self.is_search:
            has_ended = self.manifest.get("checksummed") or self.folder.table_file("trials").exists()
            return "finished" if has_ended else "unfinished"
        state = str(self.manifest["state"])
        is_silent = time.time() - self.manifest["updated"] > SILENCE_OF_THE_KILLED
        return "killed" if state == "running" and is_silent else state

    @property
    def caveat(self) -> str | None:
        why = _WHY_PARTIAL.get(self.state)
        return why and f"Partial results: {self.name} {why}. Its tables hold only the rows that are finished."

    def scan(self, table: str) -> pl.LazyFrame | None:
        """The table as it is now, or None if the folder has no such file."""
        file, checked = self.folder.table_file(table), table in self.manifest.get("checksummed", ())
        if not file.exists():
            # People leave the bulky tables out when they pass a run on.
            if checked and not TABLES.get(table, {}).get("is_bulky"):
                raise DamagedFileError(f"{file} is missing. {RERUN}")
            return None
        with self.folder.open_table(table, checked) as opened:
            frame = pl.scan_parquet(opened)
        try:
            frame.collect_schema()
        except pl.exceptions.PolarsError as error:
            raise DamagedFileError(f"{file} is damaged. {RERUN}") from error
        return frame

    def spec_text(self) -> str:
        file, expected = self.folder.spec_file, self.manifest.get("spec")
        content = file.read() if file.exists() else b""
        if expected and text_checksum(content) != expected:
            raise DamagedFileError(f"{file} is not the spec that was run: it is missing, damaged or edited. {RERUN}")
        return content.decode(errors="replace")


def _is_run(location: Location) -> bool:
    return RunFolder(location).is_run()


def _runs_inside(location: Location) -> list[Location]:
    if not location.exists() or location.info().is_file:
        return []
    return [location / name for name in location.folder_names() if _is_run(location / name)]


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
    for run in runs:
        with suppress(InputError):  # A damaged run.json is reported by what needs it.
            run.manifest  # noqa: B018 (it teaches the glossary)
    return sorted(runs, key=lambda run: run.name)


def one_run(address: str | Path) -> Run:
    run, *others = find_runs(address)
    if others:
        raise InputError(f"{address} holds {1 + len(others)} runs. Name one of them, such as {run.folder.location}")
    return run
