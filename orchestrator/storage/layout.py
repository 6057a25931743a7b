"""The folders of a store, and its format version."""

import json
from dataclasses import dataclass

from orchestrator.storage.location import Location
from workers.errors import InputError

FORMAT_VERSION = 1
STORE_NAME = "store"
ENTRY_SUFFIX = ".safetensors"


def read_versioned(file: Location) -> dict[str, object]:
    """A JSON file that records its format, unless a later release wrote it."""
    try:
        content = dict(json.loads(file.read()))
        version = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or was not written by patchsweep") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{file} has format {version} and this patchsweep reads up to {FORMAT_VERSION}: upgrade it")
    return content


@dataclass(frozen=True)
class StoreLayout:
    results: Location

    @property
    def root(self) -> Location:
        return self.results / STORE_NAME

    @property
    def entries(self) -> Location:
        return self.root / "entries"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def leases(self) -> Location:
        return self.root / "leases"

    @property
    def digests(self) -> Location:
        return self.root / "digests"

    @property
    def marker(self) -> Location:
        return self.root / "format.json"

    def check(self, create: bool = False) -> None:
        try:
            if self.marker.exists():
                read_versioned(self.marker)
            elif create:
                self.marker.write(json.dumps({"format": FORMAT_VERSION}))
        except OSError as error:
            raise InputError(f"cannot keep results in {self.results}: {error}") from error

    def stored_keys(self) -> set[str]:
        names = (info.base_name for info in self.entries.children() if info.size)
        return {name.removesuffix(ENTRY_SUFFIX) for name in names if name.endswith(ENTRY_SUFFIX)}
