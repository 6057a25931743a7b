"""`--set`: values that take the place of a spec's own."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.spec.document import Node, parse_document
from orchestrator.storage.checksums import checksum
from workers.errors import InputError, suggest
from workers.options import Options

FORMS = "models.epochs=1, defenses.fused.fpr=0.01, attacks=[none, badnets], seeds=[0, 1] or resources.train.cpus=2"
MOST_NAME_LETTERS = 60


@dataclass(frozen=True, eq=False)
class Override:
    keys: tuple[str, ...]
    value: Node

    def error(self, message: str) -> InputError:
        return InputError(f"--set {'.'.join(self.keys)}: {message}")


def _read(text: str, folder: Path) -> Override:
    key, has_value, value = text.partition("=")
    section, *rest = key.strip().lower().split(".")
    if not (has_value and section and value.strip() and all(rest)):
        raise InputError(f"--set cannot be {text!r}. It takes KEY=VALUE, as in {FORMS}")
    # A model's name can have dots.
    keys = (section, *rest) if len(rest) < 3 else (section, ".".join(rest[:-1]), rest[-1])
    # Paths start from the folder of a node's file, and errors begin with its name.
    return Override(keys, parse_document(value.encode(errors="replace"), folder / f"--set {'.'.join(keys)}"))


def _spelt(name: str) -> str:
    return name.lower().replace("-", "_")


class Overrides:
    """They hold in the spec and in all that it includes. One that changes nothing is an error."""

    def __init__(self, texts: Sequence[str] = (), folder: Path = Path()) -> None:
        self.texts, self._all = texts, [_read(text, folder) for text in texts]
        self._unused = dict.fromkeys(self._all, frozenset[str]())
        """With the keys that would have done."""

    def run_name(self, name: str) -> str:
        if not self.texts:
            return name
        exact = "+".join(text.replace(" ", "") for text in self.texts)
        plain = re.sub(r"[^a-z0-9_.=+-]+", "_", exact.lower())[:MOST_NAME_LETTERS].rstrip("._")
        is_whole = plain == "+".join(self.texts)
        return f"{name}+{plain}" + ("" if is_whole else f"-{checksum(repr(list(self.texts)))[:6]}")

    def _taken(self, *beginning: str, length: int) -> list[Override]:
        found = [each for each in self._all if len(each.keys) == length and each.keys[: len(beginning)] == beginning]
        for each in found:
            self._unused.pop(each, None)
        return found

    def of_study(self, keys: Collection[str]) -> dict[str, Node]:
        """Whole sections, and the seeds."""
        return {key: each.value for key in keys for each in self._taken(key, length=1)}

    def of_resources(self) -> dict[str, dict[str, Node]]:
        kinds: dict[str, dict[str, Node]] = {}
        for each in self._taken("resources", length=3):
            kinds.setdefault(each.keys[1], {})[each.keys[2]] = each.value
        return kinds

    def new_name(self, section: str) -> Node | None:
        return next((each.value for each in reversed(self._taken(section, "name", length=2))), None)

    def of_entry(self, section: str, names: Collection[str], component: type[Options]) -> dict[str, Node]:
        """The options of an entry, which goes by any of `names`."""
        options = {}
        for each in self._all:
            if each.keys[0] != section or len(each.keys) < 2 or each.keys[-1] == "name":
                continue
            is_named = len(each.keys) == 2 or _spelt(each.keys[1]) in map(_spelt, names)
            if is_named and each.keys[-1] in component.model_fields:
                options[each.keys[-1]] = each.value
                self._unused.pop(each, None)
            elif each in self._unused:
                own = {f"{name}.{option}" for name in names for option in component.model_fields}
                self._unused[each] |= own if len(each.keys) == 3 else set(component.model_fields)
        return options

    def refuse_unused(self, sections: Collection[str]) -> None:
        for each, near in self._unused.items():
            section, rest = each.keys[0], ".".join(each.keys[1:])
            if section not in sections:
                hint = "Give the run's name with --name." if section == "name" else suggest(section, sections)
                raise each.error(f"the forms are {FORMS}. {hint}")
            if not near:
                raise each.error(f"the spec has no {section} that this could change")
            raise each.error(f"no entry of the spec's {section} has '{rest}'. {suggest(rest, near)}")
