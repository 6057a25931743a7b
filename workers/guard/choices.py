"""Turn a name and keyword options into a component."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError

from workers.errors import InputError, suggest
from workers.options import Options

Chosen = TypeVar("Chosen", bound=Options)


def validated(kind: type[Chosen], name: str, options: Mapping[str, object]) -> Chosen:
    if unknown := [key for key in options if key not in kind.model_fields]:
        raise InputError(f"{name} has no option '{unknown[0]}'. {suggest(unknown[0], kind.model_fields)}")
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join([name, *map(str, first["loc"][:1])])
        raise InputError(f"{where}: {first['msg'].removeprefix('Value error, ')}") from error


def choose(table: Mapping[str, type[Chosen]], what: str, name: str, options: Mapping[str, object]) -> Chosen:
    if name.lower() not in table:
        raise InputError(f"there is no {what} '{name}'. {suggest(name, table)}")
    return validated(table[name.lower()], name, options)
