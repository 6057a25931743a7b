"""The files of a run folder. Reading them needs neither torch nor Ray."""

from dataclasses import dataclass
from typing import Any
from unicodedata import category

from orchestrator.storage.layout import STORE_NAME, read_versioned
from orchestrator.storage.location import Location
from workers.errors import InputError

MAX_NAME_BYTES = 200
HEARTBEAT_SECONDS = 10
"""A run in progress rewrites run.json and tasks.parquet about this often."""


def check_run_name(name: str) -> None:
    if name.lower() in (STORE_NAME, "reference"):
        raise InputError(f"the name '{name}' is reserved in the results folder; choose another with `name`")
    if (
        name.startswith(".")
        or "/" in name
        or "\\" in name
        or any(category(character) in ("Cc", "Cs") for character in name)
    ):
        raise InputError(f"the name {name!r} must be one folder's name: no slash, control character or leading dot")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"a name may have at most {MAX_NAME_BYTES} bytes")


@dataclass(frozen=True)
class RunFolder:
    location: Location

    @property
    def manifest_file(self) -> Location:
        return self.location / "run.json"

    @property
    def spec_file(self) -> Location:
        return self.location / "spec.yaml"

    @property
    def keys_file(self) -> Location:
        """The store entries that this run uses, which `gc` keeps."""
        return self.location / "keys.json"

    def table_file(self, table: str) -> Location:
        return self.location / f"{table}.parquet"

    def earlier_manifest(self) -> dict[str, Any]:
        """For a writer: empty if the folder is new. A folder that holds someone else's files is refused."""
        if self.manifest_file.exists():
            return self.manifest()
        if self.location.info().is_file or any(not info.base_name.startswith(".") for info in self.location.children()):
            raise InputError(f"{self.location} exists and is not a run folder; choose another `name` or --results")
        return {}

    def manifest(self) -> dict[str, Any]:
        if not self.manifest_file.exists():
            raise InputError(f"{self.location} is not a run folder: it has no run.json")
        return read_versioned(self.manifest_file)
