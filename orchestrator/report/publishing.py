"""Write a report where it belongs, and know when the one there is still right."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from orchestrator.analysis.runs import Run
from orchestrator.analysis.status import Status
from orchestrator.results.folder import REPORT_FILES, REPORT_PAGE
from orchestrator.storage.checksums import DamagedFileError, checksum, read_json, write_json
from orchestrator.storage.location import Location
from workers.errors import InputError

FIGURES_OF_EACH_KIND = 6
_OWN_NAME = re.compile(r"[a-z0-9-]+\.(pdf|svg|png|tex|csv|bib)")


def _contents_file(target: Location) -> Location:
    return target / REPORT_FILES / "contents.json"


def _contents(target: Location) -> dict[str, Any]:
    with suppress(FileNotFoundError, DamagedFileError):
        if isinstance(found := read_json(_contents_file(target)), dict) and "files" in found:
            return found
    return {"source": None, "files": []}


def _source(run: Run) -> str:
    """Stands for all that the page shows, but for the time of writing. A rerun with nothing to do leaves it alone."""
    recorded = [run.manifest.get(name) for name in ("tables", "versions", "spec")]
    return checksum(repr((run.state, recorded, Status.of(run).failures.rows())))


def _checksum(target: Location, names: Iterable[str]) -> str:
    return checksum(
        " ".join(checksum(file.read()) for file in (target / REPORT_PAGE, *(target / REPORT_FILES / n for n in names)))
    )


def withdraw(target: Location) -> None:
    """Remove a report's own files, and no other."""
    (target / REPORT_PAGE).delete()
    for name in filter(_OWN_NAME.fullmatch, _contents(target)["files"]):
        (target / REPORT_FILES / name).delete()
    _contents_file(target).delete()


def publish(run: Run, target: Location, most: int = FIGURES_OF_EACH_KIND) -> Location:
    from orchestrator.report.findings import Findings
    from orchestrator.report.page import render

    if run.is_search:
        raise InputError(f"{run.name} is a search, which has no report: query its trials, or run its best.yaml")
    contents, (page, files) = {"source": _source(run)}, render(Findings(run, most), REPORT_FILES)
    withdraw(target)
    write_json(_contents_file(target), {"source": None, "files": list(files)})
    for name, content in files.items():
        (target / REPORT_FILES / name).write(content)
    (target / REPORT_PAGE).write(page)
    write_json(_contents_file(target), contents | {"files": list(files), "content": _checksum(target, files)})
    return target / REPORT_PAGE


def is_current(run: Run) -> bool:
    """Whether the report in the run's own folder is whole, and shows the run as it is."""
    contents = _contents(run.folder.location)
    with suppress(FileNotFoundError):
        is_whole = contents.get("content") == _checksum(run.folder.location, contents["files"])
        return is_whole and contents["source"] == _source(run)
    return False


def refresh(run: Run) -> Location:
    return run.folder.location / REPORT_PAGE if is_current(run) else publish(run, run.folder.location)
