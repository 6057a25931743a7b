"""Write findings as Parquet or CSV, a chunk at a time, to a file that appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from pyarrow import compute, csv, parquet

from workers.errors import InputError

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists and can be written to")


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"the output {path} must end in .csv or .parquet")
    check_writable(path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    check_writable(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _without_formulas(table: pa.Table) -> pa.Table:
    """Spreadsheets run a cell that starts like a formula. With ./ before it, a path still names the same file."""
    for place, field in enumerate(table.schema):
        if pa.types.is_string(field.type):
            prefix = "./" if field.name == "image" else "'"
            table = table.set_column(
                place, field, compute.replace_substring_regex(table[place], _FORMULA, rf"{prefix}\1")
            )
    return table


def stream_table(chunks: Iterable[pa.Table], file: BinaryIO, as_csv: bool = True) -> None:
    tables = map(_without_formulas, chunks) if as_csv else iter(chunks)
    first = next(tables)
    with (csv.CSVWriter if as_csv else parquet.ParquetWriter)(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_table(chunks: Iterable[pa.Table], path: Path) -> None:
    check_table_path(path)
    with replacing(path) as file:
        stream_table(chunks, file, as_csv=path.suffix.lower() == ".csv")
