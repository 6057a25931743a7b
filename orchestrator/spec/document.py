"""YAML as a tree of text in which every node knows its file and line.

Scalars stay text until an option's type says what they are, so `1e-3` is a number and the class `00123` is not.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import yaml

from workers.errors import InputError, suggest
from workers.special_files import refuse_special_file

MAX_BYTES = 500_000
MAX_NODES = 200_000
MAX_DEPTH = 24
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_SPACING = re.compile(rb"(?:^|[:,-])(?: |%b)+" % _NO_BREAK_SPACE, re.MULTILINE)
"""Indents and the gaps after punctuation, where text pasted from a web page has no-break spaces."""


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    file: Path
    line: int

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}:{self.line}: {message}")

    def items(self) -> "list[Node]":
        """The members of a list. Anything else is a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def scalar(self, what: str) -> str | None:
        if isinstance(self.value, list | dict):
            raise self.error(f"{what} must be a single value")
        return self.value

    def text(self, what: str) -> str:
        if not (text := self.scalar(what)):
            raise self.error(f"{what} is empty")
        return text

    def mapping(self, what: str, valid: Collection[str] | None = None) -> "dict[str, Node]":
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping of `key: value` lines")
        for key, node in self.value.items():
            if valid is not None and key not in valid:
                raise node.error(f"unknown key '{key}' in {what}. {suggest(key, valid)}")
        return self.value


def read_document(path: Path, copy: Path | None = None) -> Node:
    """Nodes name `path` as their file, even when the text is read from a copy."""
    refuse_special_file(copy or path)
    try:
        with (copy or path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the spec {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a spec file may have at most {MAX_BYTES:,} bytes")
    return parse_document(content, path)


def parse_document(content: bytes, path: Path) -> Node:
    try:
        root = yaml.compose(
            _SPACING.sub(lambda found: found[0].replace(_NO_BREAK_SPACE, b" "), content), yaml.SafeLoader
        )
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}:{line}: invalid YAML: {', '.join(filter(None, [error.context, error.problem]))}"
        ) from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not UTF-8 text: {str(error).splitlines()[0]}") from error
    except RecursionError as error:
        raise InputError(f"{path}: a spec may nest at most {MAX_DEPTH} levels deep") from error
    if root is None:
        raise InputError(f"{path}:1: the spec is empty")
    return _Converter(path).convert(root, root.start_mark.line + 1, depth=0)


class _Converter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.visits = count()

    def convert(self, node: yaml.Node, line: int, depth: int) -> Node:
        here = Node(None, self.path, line)
        if next(self.visits) > MAX_NODES:
            raise here.error(f"with its aliases expanded, the spec passes the limit of {MAX_NODES:,} values")
        if depth > MAX_DEPTH:
            raise here.error(f"with its aliases expanded, the spec passes the limit of {MAX_DEPTH} levels of nesting")
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth), self.path, line)
        if isinstance(node, yaml.SequenceNode):
            return Node(
                [self.convert(item, item.start_mark.line + 1, depth + 1) for item in node.value], self.path, line
            )
        return here if node.tag.endswith(":null") else Node(node.value.strip(), self.path, line)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            key = self.convert(key_node, line, depth + 1).text("a key").lower()
            value = self.convert(value_node, line, depth + 1)
            if key_node.tag.endswith(":merge"):
                for source in value.items():
                    merged = source.mapping("a merge") | merged
            elif key in own:
                raise value.error(f"key '{key}' is given twice, first on line {own[key].line}")
            else:
                own[key] = value
        return merged | own
