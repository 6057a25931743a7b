"""How two runs' specs, and what they ran on, differ."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
import yaml

from orchestrator.analysis.runs import Run
from orchestrator.results.glossary import SECTIONS, TABLES

Values = Mapping[str, list[Any]]
"""The values under each key. The keys of a spec are spelt as `--set` takes them."""


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _located(value: Any, run: Run) -> Any:
    """A saved spec's paths start from its own folder."""
    is_path = isinstance(value, str) and value.startswith("../") and run.folder.location.local_path
    return os.path.normpath(os.path.join(run.folder.location.path, value)) if is_path else value  # noqa: PTH118


def _entries(section: str, entries: Any) -> Iterator[tuple[str, Any]]:
    for entry in (each if isinstance(each, dict) else {"name": each} for each in _listed(entries)):
        for name in _listed(entry.get("name")):
            yield section, name
            options = (each for each in entry.items() if each[0] != "name")
            yield from ((f"{section}.{name}.{option}", each) for option, values in options for each in _listed(values))


def _pairs(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if key.removesuffix("s") in SECTIONS:
            yield from _entries(key, value)
        elif key == "resources":
            yield from ((f"{key}.{kind}.{name}", each) for kind in value for name, each in value[kind].items())
        elif key != "name":
            for each in _listed(value):
                yield from _pairs(each) if key == "include" and isinstance(each, dict) else [(key, each)]


def spec_of(run: Run) -> Values:
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in _pairs(yaml.safe_load(run.spec_text()) or {}):
        located = _located(value, run)
        found[key][repr(located)] = located
    return {key: list(values.values()) for key, values in found.items()}


def digests_of(run: Run) -> Values:
    """They show an edited plug-in, or other files under the same path."""
    found: dict[str, set[str]] = defaultdict(set)
    for scanned in (run.scan(name) for name, table in TABLES.items() if table["has_health"]):
        held = [] if scanned is None else [each for each in SECTIONS if f"{each}_digest" in scanned.collect_schema()]
        for section in held:
            assert scanned is not None
            for name, digest in scanned.select(section, pl.col(f"{section}_digest")).drop_nulls().collect().rows():
                found[f"{section}s.{name}.digest"].add(digest)
    return {key: sorted(digests) for key, digests in found.items()}


def versions_of(run: Run) -> Values:
    return {key: [value] for part in ("versions", "machine") for key, value in run.manifest.get(part, {}).items()}


def changes(first: Values, second: Values) -> list[dict[str, Any]]:
    """The options of a component that only one side has are left out."""

    def is_shared(key: str) -> bool:
        section, _, rest = key.partition(".")
        name = rest.rpartition(".")[0]
        return not name or section == "resources" or all(name in side.get(section, ()) for side in (first, second))

    sides = ((key, first.get(key, []), second.get(key, [])) for key in filter(is_shared, {**first, **second}))
    return [{"key": key, "first": a, "second": b} for key, a, b in sides if set(map(repr, a)) != set(map(repr, b))]
