"""Which spec a run folder belongs to, and what becomes of its files when that spec runs again."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.results.folder import CODE, REPORT_FILES, REPORT_PAGE, RunFolder
from orchestrator.storage.checksums import DamagedFileError
from workers.errors import InputError
from workers.files import PARTIAL_SUFFIX

PREVIOUS = ".previous"
_RECORDS = ("spec.yaml", "keys.json", "best.yaml", REPORT_PAGE)
_FOLDERS = (f"{REPORT_FILES}/", f"{CODE}/")


@dataclass(frozen=True)
class Owner:
    """The spec that is about to write a run folder."""

    folder: RunFolder
    path: Path
    digest: str
    """Of what it asks for. Two files that ask for the same can share a folder."""
    overrides: str = ""
    """What `--set` was given. Other overrides under the same name are another study, and not an edit."""

    def spelt(self) -> str:
        """Relative where it can be, so that a project can be moved or published with its results."""
        base, path = self.folder.location.local_path, self.path.resolve()
        return os.path.relpath(path, base.resolve()) if base else str(path)

    def record(self) -> tuple[dict[str, str], bool]:
        """What run.json is to say of its owner, and whether the files now there are surely this spec's."""
        earlier = self.folder.earlier_manifest().get("owner", {})
        own = {"path": self.spelt(), "digest": self.digest} | ({"set": self.overrides} if self.overrides else {})
        if not earlier:
            return own, False
        base = self.folder.location.local_path
        other = ((base or Path()).resolve() / earlier["path"]).resolve()
        is_varied = self.overrides != earlier.get("set", "") and self.digest != earlier["digest"]
        if is_varied and own["path"] == earlier["path"]:
            return own, False
        if own["path"] in (earlier["path"], self.folder.spec_file.name) or self.digest == earlier["digest"]:
            return own | ({"path": earlier["path"]} if other.exists() else {}), True
        if other.exists():
            raise InputError(
                f"{self.folder.location} holds the results of another spec, {other}. Give {self.path} a `name` of its "
                "own, or use other --results. To replace those results, delete that folder"
            )
        return own, False


def _files(folder: RunFolder) -> list[str]:
    """run.json comes last, so that a copy counts as a run only once it is whole."""
    names = [name for name in folder.location.files_below() if not name.endswith(PARTIAL_SUFFIX)]
    own = [n for n in names if n in _RECORDS or n.startswith(_FOLDERS) or (n.endswith(".parquet") and "/" not in n)]
    return own + [name for name in names if name == folder.manifest_file.name]


def _copy(source: RunFolder, target: RunFolder, spared: str = "") -> None:
    for name in _files(source):
        if name != spared:
            (source.location / name).copy_to(target.location / name)


def _set_aside(folder: RunFolder, keys: list[str]) -> None:
    """A copy whose own list of keys is lost gets `keys`, since nothing could restore it and `gc` would stop at it."""
    copy = RunFolder(folder.location / f"replaced-{time.strftime('%Y%m%d-%H%M%S')}")
    _copy(folder, copy)
    try:
        copy.keys()
    except (DamagedFileError, FileNotFoundError):
        copy.write_keys(keys)


def _is_complete(folder: RunFolder, manifest: dict[str, Any]) -> bool:
    is_search = manifest.get("kind") == "search"
    return folder.table_file("trials").exists() if is_search else manifest.get("state") in ("finished", "failed")


def _restore(previous: RunFolder, owner: Owner) -> None:
    """The new keys stay listed, so that `gc` spares the work that was done before the bad input showed."""
    folder, keys = owner.folder, owner.folder.keys()
    with suppress(DamagedFileError, FileNotFoundError):
        keys += previous.keys()
    _copy(previous, folder, spared=owner.spelt())
    folder.write_keys(list(dict.fromkeys(keys)))
    previous.location.delete_folder()


@contextmanager
def taking_over(owner: Owner, keys: list[str], has_work: bool) -> Iterator[dict[str, str]]:
    """Yields the owner's record. No run that ended is lost to one that does not, nor to another spec."""
    folder, (record, is_own) = owner.folder, owner.record()
    previous = RunFolder(folder.location / PREVIOUS)
    if not is_own and folder.has_tables():
        _set_aside(folder, keys)
    if has_work and _is_complete(folder, folder.earlier_manifest()):
        previous.location.delete_folder()
        _copy(folder, previous)
    folder.write_keys(keys)
    try:
        yield record
    except InputError:
        if previous.manifest_file.exists():
            _restore(previous, owner)
        raise
    previous.location.delete_folder()
