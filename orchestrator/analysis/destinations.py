"""Where `query` and `report` may write: over an earlier output of their kind, and never over a run or a store."""

import re
from pathlib import PurePosixPath
from typing import Literal

from orchestrator.analysis.export import SUFFIXES, Format
from orchestrator.analysis.runs import Run
from orchestrator.results.folder import CODE, REPORT_FILES, REPORT_PAGE, RunFolder
from orchestrator.results.glossary import table_names
from orchestrator.storage.layout import STORE_NAME, StoreLayout
from orchestrator.storage.location import Location
from workers.errors import InputError

HEAD_BYTES = 65_536
_RUN_FOLDERS = (REPORT_FILES, CODE, "logs")
_BEGINNINGS: dict[str, bytes] = {
    "parquet": rb"PAR1",
    "csv": rb"[^\0]*\Z",
    "table": rb"[^\n]*\n-[- ]*\r?\n",
    "markdown": rb"(\|[^\n]*(\n|\Z))+(\r?\n[^\n]*(One seed|Means over \d+ seeds)[^\n]*\n)?\Z",
    "latex": rb"\\begin\{tabular\}",
    "schema": rb'(?s)\{.*"title": "patchsweep spec"',
    "report": rb"(?s)\s*<!doctype html>.*: patchsweep report</title>",
}
_WAY_OUT = "Choose another name, or give --force to replace it"


def _resolved(location: Location) -> Location:
    return Location.of(location.local_path.resolve()) if location.local_path else location


def _is_run(location: Location) -> bool:
    return RunFolder(location).is_run()


def _refuse_kept_places(file: Location) -> None:
    """A run's folder can take a user's own exports, beside its files and under other names."""
    path = PurePosixPath(file.path)
    for folder in (path, *path.parents):
        above = Location(file.filesystem, str(folder.parent), file.scheme)
        if folder.name == STORE_NAME and StoreLayout(above).marker.exists():
            raise InputError(f"{file} is in a store; write somewhere else")
        if folder.name in _RUN_FOLDERS and _is_run(above):
            raise InputError(f"{file} is among the files of the run {above}; write somewhere else")


def _refuse_other_kind(file: Location, kind: str, force: bool) -> None:
    if not file.exists():
        return
    if not file.info().is_file:
        raise InputError(f"{file} is not a plain file; give a file's name")
    if force or not file.info().size:
        return
    with file.filesystem.open_input_file(file.path) as opened:
        begins_alike = re.match(_BEGINNINGS[kind], opened.read(HEAD_BYTES))
    # Any text is valid CSV, so there only the name can tell.
    if not begins_alike or (kind == "csv" and not file.name.lower().endswith(".csv")):
        raise InputError(f"{file} exists, and is not an earlier {kind} output. {_WAY_OUT}")


def answer_file(output: str, kind: Format | Literal["schema"], force: bool = False) -> Location:
    file = _resolved(Location.of(output))
    _refuse_kept_places(file)
    name = PurePosixPath(file.name.lower())
    if _is_run(Location(file.filesystem, str(PurePosixPath(file.path).parent), file.scheme)):
        if name.suffix == ".parquet" and name.stem in table_names():
            raise InputError(f"{output} is one of the run's own tables; write the answer under another name")
        if name.suffix not in SUFFIXES:
            raise InputError(f"{output} is in a run's folder, where an answer must end in one of {', '.join(SUFFIXES)}")
    _refuse_other_kind(file, kind, force)
    return file


def report_folder(run: Run, target: Location, force: bool = False) -> Location:
    """The report of a run can always go in that run's own folder."""
    if str(place := _resolved(target)) == str(_resolved(run.folder.location)):
        return target
    page, files = _resolved(place / REPORT_PAGE), _resolved(place / REPORT_FILES)
    for folder in (place, files):
        if _is_run(folder):
            raise InputError(f"{folder} is the folder of another run; write somewhere else")
        if folder.info().is_file:
            raise InputError(f"{folder} is a file, and a report needs a folder there")
        _refuse_kept_places(folder)
    _refuse_other_kind(page, "report", force)
    if not force and not page.exists() and any(info.is_file for info in files.children()):
        raise InputError(f"{files} holds files, and no {REPORT_PAGE} lies beside it. {_WAY_OUT}")
    return target
