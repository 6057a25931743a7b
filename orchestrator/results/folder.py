"""The files of a run folder. Reading them needs neither torch nor Ray."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO
from unicodedata import category

from orchestrator.results.table_files import verified_checksum
from orchestrator.storage.checksums import DamagedFileError, checksum, read_json, write_json
from orchestrator.storage.layout import STORE_NAME, read_versioned
from orchestrator.storage.location import Location
from orchestrator.storage.node_cache import local_copy
from workers.errors import InputError

MAX_NAME_BYTES = 200
HEARTBEAT_SECONDS = 10
"""A run in progress rewrites run.json and tasks.parquet about this often."""
REFERENCE_NAME = "reference"
"""Of the folder for published runs, which have no store."""
REPORT_PAGE, REPORT_FILES = "report.html", "report"
CODE = "code"
"""The folder with a copy of the plug-ins."""
RERUN = "Run its spec again to restore it"


def check_run_name(name: str) -> None:
    if not name.strip():
        raise InputError("a run's name cannot be empty")
    if name.lower() in (STORE_NAME, REFERENCE_NAME):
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


def text_checksum(content: bytes) -> str:
    """Git may change line ends."""
    return checksum(content.replace(b"\r\n", b"\n"))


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

    def has_tables(self) -> bool:
        return self.table_file("tasks").exists() or self.table_file("trials").exists()

    def is_run(self) -> bool:
        """Also one that has lost its run.json."""
        return self.manifest_file.exists() or (self.keys_file.exists() and self.has_tables())

    def manifest(self) -> dict[str, Any]:
        try:
            return read_versioned(self.manifest_file)
        except FileNotFoundError as error:
            raise DamagedFileError(f"{self.manifest_file} is missing. {RERUN}") from error
        except DamagedFileError as error:
            raise DamagedFileError(f"{error}. {RERUN}") from error

    def earlier_manifest(self) -> dict[str, Any]:
        """For a writer: empty if the folder is new or the file damaged. A folder of someone else's is refused."""
        if not (is_file := self.location.info().is_file):
            with suppress(DamagedFileError):
                return self.manifest()
            with suppress(DamagedFileError, FileNotFoundError):
                self.keys()
                return {}
        names = [] if is_file else [info.base_name for info in self.location.children()]
        tables = [name.removesuffix(".parquet") for name in names if name.endswith(".parquet")]
        is_own = (self.has_tables() and self.is_run()) or any(map(self.table_checksum, tables))
        if is_file or (not is_own and any(not name.startswith(".") for name in names)):
            raise InputError(f"{self.location} exists and is not a run folder; choose another `name` or --results")
        return {}

    def keys(self) -> list[str]:
        content = read_json(self.keys_file)
        keys = content.get("keys") if isinstance(content, dict) else content
        if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
            raise DamagedFileError(f"{self.keys_file} is damaged")
        return keys

    def write_keys(self, keys: list[str]) -> None:
        write_json(self.keys_file, {"keys": keys})

    def open_table(self, table: str, checked: bool = True) -> BinaryIO:
        """A sweep replaces its tables as it goes. An open file stays what it was; a path would not."""
        location = self.table_file(table)
        file = local_copy(location, is_rewritten=True).open("rb")
        if checked and not verified_checksum(file):
            file.close()
            if not location.local_path:
                local_copy(location).unlink()
            raise DamagedFileError(f"{location} is damaged: it does not match its checksum. {RERUN}")
        file.seek(0)
        return file

    def table_checksum(self, table: str) -> str | None:
        """None if the table is missing or damaged."""
        with suppress(FileNotFoundError), self.open_table(table, checked=False) as file:
            return verified_checksum(file)
        return None
