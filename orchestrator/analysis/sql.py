"""Run a user's SQL over the tables, and turn what goes wrong into a short message."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import polars as pl

from workers.errors import InputError, suggest

_NO_COLUMN = re.compile(r'unable to find column "(.*?)"|no column named \'(.*?)\'')
_NO_TABLE = re.compile(r"relation '(.*?)' was not found")
_LEADING_COMMENTS = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
_CHANGES = re.compile(rf"{_LEADING_COMMENTS}(copy|create|delete|drop|insert|truncate|update)\b", re.I | re.S)


def mentions(query: str, name: str) -> bool:
    return bool(re.search(rf"\b{re.escape(name)}\b", query, re.IGNORECASE))


def execute(query: str, tables: Mapping[str, pl.LazyFrame | None]) -> pl.LazyFrame:
    """A table that is None is one that these runs do not hold."""
    if not query.strip():
        raise InputError("the query is empty")
    if change := _CHANGES.match(query):
        raise InputError(f"a query only reads, so {change[1].upper()} is not allowed")
    held = {name: frame for name, frame in tables.items() if frame is not None}
    with explaining(tables):
        frame = pl.SQLContext(held, allow_file_reads=False, allow_file_writes=False).execute(query)
        frame.collect_schema()
    return frame


@contextmanager
def explaining(tables: Mapping[str, pl.LazyFrame | None]) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(_explain(str(error), tables)) from error


def _explain(message: str, tables: Mapping[str, pl.LazyFrame | None]) -> str:
    if missing := _NO_COLUMN.match(message):
        return _explain_column(missing[1] or missing[2], tables)
    if missing := _NO_TABLE.match(message):
        if (name := missing[1].lower()) in tables:
            return f"these runs were saved without {name}.parquet"
        return f"there is no table '{missing[1]}'. {suggest(name, tables)}"
    if message.startswith("reading files is disabled"):
        return f"a query can read only the runs' tables, and no other file: {', '.join(tables)}"
    return message.partition("\n\n")[0]


def _explain_column(name: str, tables: Mapping[str, pl.LazyFrame | None]) -> str:
    columns = {table: frame.collect_schema().names() for table, frame in tables.items() if frame is not None}
    if owners := [table for table, names in columns.items() if name in names]:
        return f"the column '{name}' is in {' and '.join(owners)}, but not in what this part of the query selects from"
    valid = {column for names in columns.values() for column in names}
    if options := sorted(column for column in valid if column.partition("_")[2] == name.lower()):
        return f"there is no column '{name}'. Did you mean {' or '.join(map(repr, options))}?"
    return f"there is no column '{name}'. {suggest(name, valid)} (A text value goes in single quotes.)"
