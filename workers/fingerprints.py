"""What tells one component from another, in a store's keys and in a saved guard: its options, files and code."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from workers.options import LATER, Options, leaf_types
from workers.pins import edits_behind
from workers.plugins.dependencies import dependencies_of, file_digest, own_timm_entry
from workers.registry import is_built_in


def content_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def code_digest(definition: type) -> str | None:
    """None for patchsweep's own code as it was pinned."""
    if not is_built_in(definition.__module__):
        return dependencies_of(definition).digest
    return content_key(edits) if (edits := edits_behind(definition.__module__)) else None


def code_behind(options: Options) -> str | None:
    code, entry = code_digest(type(options)), own_timm_entry(getattr(options, "name", ""))
    return content_key(code, dependencies_of(entry).digest) if entry else code


def whole_defaults(options: Options) -> list[str]:
    """The options that have a default such as 20, which is 20.0 once it is spelt out and validated."""
    fields = type(options).model_fields.items()
    whole = (name for name, field in fields if type(field.default) is int and float in leaf_types(field.annotation))
    return [name for name in whole if getattr(options, name) == type(options).model_fields[name].default]


def describe(
    options: Options,
    of_path: Callable[[Path], str] = file_digest,
    without: Iterable[str] = (),
    spelt: Collection[str] = (),
) -> dict[str, Any]:
    """Options with the component's version and code, files by their content, and no None.

    Only keys of format 1 tell which `whole_defaults` were `spelt` out.
    """
    fields = type(options).model_fields.items()
    usual = [name for name, field in fields if LATER in field.metadata and getattr(options, name) == field.default]
    values = options.model_dump(mode="json", exclude_none=True, exclude={*without, *usual}, serialize_as_any=True)
    values |= {
        name: (float if name in spelt else int)(values[name]) for name in whole_defaults(options) if name in values
    }
    values |= {option: of_path(path) for option, path in options.files().items() if option in values}
    # A probe may hold a defence, whose class and code decide the record as much as its options do.
    values |= {name: describe(each, of_path) for name, each in options if isinstance(each, Options) and name in values}
    described = {"component": type(options).__name__, "version": getattr(options, "version", 1), "options": values}
    return described | ({"code": code} if (code := code_behind(options)) else {})
