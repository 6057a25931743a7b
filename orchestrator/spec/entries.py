"""One entry of a section: its options checked, and its lists multiplied out into choices."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from orchestrator.spec.document import Node
from orchestrator.spec.overrides import Overrides
from orchestrator.spec.paths import Origin, path_in
from orchestrator.spec.sections import VICTIM_SECTIONS, Section, takes_list
from workers.errors import InputError, suggest
from workers.fingerprints import code_behind, code_digest
from workers.models.described import completed
from workers.models.options import Model
from workers.options import Options, within_limits

DIGEST_LENGTH = 12
Columns = dict[str, Any]
Chosen = TypeVar("Chosen", bound=Options, covariant=True)
Single = TypeVar("Single", bound=Options)


@dataclass(frozen=True, eq=False)
class Choice(Generic[Chosen]):
    """A component with one value for each option."""

    entry: "Entry"
    outcome: Chosen | str
    """The options, or why these values do not go together. That is an error only if no `exclude` removes them."""
    columns: Columns
    given: dict[str, Any]
    """The values that the spec names, without defaults."""

    @property
    def options(self) -> Chosen:
        assert not isinstance(self.outcome, str)
        return self.outcome

    @property
    def code(self) -> str | None:
        """A digest, unless it is a built-in as that was pinned."""
        return code_behind(self.options)

    @cached_property
    def identity(self) -> str:
        return repr(sorted(self.columns.items()))

    def __str__(self) -> str:
        (_, name), *swept = self.distinguishing_columns().items()
        return " ".join([name, *(f"{column.partition('_')[2]}={value}" for column, value in swept)])

    def distinguishing_columns(self) -> Columns:
        """The name, and the options that the entry sweeps."""
        prefix = self.entry.section.column
        swept = [f"{prefix}_{option}" for option, values in self.entry.axes.items() if len(values) > 1]
        return {column: self.columns.get(column) for column in (prefix, *swept)}


@dataclass(frozen=True, eq=False)
class Entry:
    section: Section
    name: str
    component: type[Options]
    axes: dict[str, list[Any]]
    node: Node
    origin: Origin

    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @cached_property
    def choices(self) -> list[Choice[Any]]:
        return [self.choose(dict(zip(self.axes, values, strict=True))) for values in product(*self.axes.values())]

    @cached_property
    def _types(self) -> dict[str, type]:
        return self.section.column_types

    def _options(self, given: dict[str, Any]) -> Options:
        if not issubclass(self.component, Model):
            return self.component(**given)
        return self.component(**completed(self.component, {"name": self.name} | given))

    def choose(self, given: dict[str, Any]) -> Choice[Any]:
        paths = {option: value for option, value in given.items() if isinstance(value, Path)}
        outcome: Options | str
        try:
            outcome = self._options(given | {option: self.origin.locate(paths[option]) for option in paths})
            values = outcome.stated_options() | paths
        except (ValidationError, InputError) as error:
            outcome = _explain(error) if isinstance(error, ValidationError) else str(error)
            fields = self.component.model_fields.items()
            values = {option: field.default for option, field in fields if isinstance(field.default, int | float | str)}
            values |= given
        name = values.pop("name", self.name)
        prefix, types = self.section.column, self._types
        columns: Columns = {prefix: name}
        if self.section not in VICTIM_SECTIONS and (code := code_digest(self.component)):
            columns[f"{prefix}_digest"] = code[:DIGEST_LENGTH]
        for option, value in values.items():
            if value is not None:
                column = f"{prefix}_{option}"
                columns[column] = types[column](cell(value, self.origin))
        return Choice(self, outcome, columns, given)


def cell(value: Any, origin: Origin) -> Any:
    """An option's value as tables show it."""
    if isinstance(value, tuple):
        return json.dumps(value, ensure_ascii=False)
    return origin.show(value) if isinstance(value, Path) else value


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    return f"{first['loc'][0]}: {message}" if first["type"] == "missing" else message


@cache
def adapter_of(component: type[Options], option: str) -> TypeAdapter[Any]:
    field = component.model_fields[option]
    annotation: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _quoted(text: str | None) -> str:
    return "empty" if text is None else repr(text if len(text) <= 80 else f"{text[:80]}...")


def parse(adapter: TypeAdapter[Any], node: Node, what: str) -> Any:
    """The node's text as the adapter's type. Words from a fixed set may be in any case."""
    text = node.scalar(what)
    try:
        return adapter.validate_python(text)
    except ValidationError as error:
        try:
            return adapter.validate_python(text and text.lower())
        except ValidationError:
            raise node.error(f"{what} cannot be {_quoted(text)}: {_explain(error)}") from error


def _parse_list(adapter: TypeAdapter[Any], node: Node, what: str) -> Any:
    try:
        return adapter.validate_python(None if node.value is None else [item.text(what) for item in node.items()])
    except ValidationError as error:
        given = error.errors()[0]["input"]
        raise node.error(f"{what} cannot be {_quoted(str(given))}: {_explain(error)}") from error


def parse_option(component: type[Options], option: str, node: Node) -> Any:
    if takes_list(component, option):
        return _parse_list(adapter_of(component, option), node, option)
    value = parse(adapter_of(component, option), node, option)
    try:
        return within_limits(component, option, path_in(node, option) if isinstance(value, Path) else value)
    except ValueError as error:
        raise node.error(f"{option} cannot be {_quoted(node.scalar(option))}: {error}") from error


def read_options(component: type[Single], node: Node, what: str) -> Single:
    """A mapping of options that are not swept."""
    given = node.mapping(what, component.model_fields)
    try:
        return component(**{option: parse_option(component, option, value) for option, value in given.items()})
    except ValidationError as error:
        raise node.error(f"{what}: {_explain(error)}") from error


def axis(node: Node, what: str) -> list[Node]:
    if not node.items():
        raise node.error(f"{what} is an empty list, which would leave nothing to run")
    return node.items()


def swept_values(component: type[Options], option: str, node: Node) -> list[Any]:
    """Where a flat list is one value, a list of lists is a sweep."""
    members = axis(node, option)
    if takes_list(component, option) and not any(isinstance(member.value, list) for member in members):
        members = [node]
    return list(dict.fromkeys(parse_option(component, option, member) for member in members))


def read_entries(
    section: Section, node: Node, origin: Origin, overrides: Overrides, only: Collection[str] | None = None
) -> Iterator[Entry]:
    """With `only`, entries of other names are passed over, even if no component has them."""
    for item in node.items():
        given = dict(item.mapping(section.key)) if isinstance(item.value, dict) else {"name": item}
        if "name" not in given:
            hint = next((f" Is '{key}' meant to be 'name'?" for key in given if "'name'" in suggest(key, ["name"])), "")
            raise item.error(f"each entry of {section.key} needs a name.{hint}")
        names = given.pop("name")
        for name_node in axis(overrides.new_name(section.key) or names, "name"):
            if only is not None and not any(
                (each.find(name_node.text("name")) or [""])[0] in only for each in section.registries
            ):
                continue
            name, component = section.find(name_node)
            Node(given, item.file, item.line).mapping(name, component.model_fields)
            own = given | overrides.of_entry(section.key, (name, name_node.text("name")), component)
            axes = {option: swept_values(component, option, values) for option, values in own.items()}
            yield Entry(section, name, component, axes, item, origin)
