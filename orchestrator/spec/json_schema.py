"""A JSON Schema of specs, with which editors complete and check them. `plan` remains the judge."""

from collections.abc import Mapping
from typing import Any

from orchestrator.spec.entries import adapter_of
from orchestrator.spec.resources import KINDS, Resources
from orchestrator.spec.sections import LIBRARY_MODELS, MODEL, Section, all_sections, takes_list
from workers.models import from_scratch
from workers.options import LARGEST_SEED, Options, summary_of

Schema = dict[str, Any]
TEXT: Schema = {"type": "string"}
EXPONENT: Schema = {"type": "string", "pattern": r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"}
"""YAML 1.1 reads 1e-3 as text."""


def _one_or_more(item: Schema) -> Schema:
    return {"if": {"type": "array"}, "then": {"items": item}, "else": item}


def _as_typed(schema: Schema) -> Schema:
    """A spec's scalars are text until an option gives them a type, so a class may be called 7."""
    if "anyOf" in schema:
        return schema | {"anyOf": [_as_typed(each) for each in schema["anyOf"]]}
    if schema.get("type") == "array":
        return schema | ({"items": _as_typed(schema["items"])} if schema.get("items") else {})
    if schema.get("type") == "string" and not schema.keys() & {"enum", "const"}:
        return {"type": ["string", "number"]}
    return {"anyOf": [schema, EXPONENT]} if schema.get("type") == "number" else schema


def _option(component: type[Options], option: str, is_swept: bool = True) -> Schema:
    field, value = component.model_fields[option], _as_typed(adapter_of(component, option).json_schema())
    about: Schema = {"description": " ".join((field.description or "").split())}
    if isinstance(field.default, bool | int | float | str):
        about["default"] = field.default
    if takes_list(component, option):
        return about | {"anyOf": [value, {"type": "array", "items": value}, {"type": ["string", "number"]}]}
    return about | (_one_or_more(value) if is_swept else value)


def _closed(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": dict(properties), "additionalProperties": False}


def _options(component: type[Options]) -> Schema:
    return _closed({"name": {}} | {each: _option(component, each) for each in component.model_fields if each != "name"})


def _entry(section: Section) -> Schema:
    named = {name: each for name, each in section.components.items() if name != LIBRARY_MODELS}
    names: list[Schema] = [{"const": name, "description": summary_of(each)} for name, each in named.items()]
    if section == MODEL:
        names += [{"enum": list(from_scratch.NAMES)}, TEXT | {"description": LIBRARY_MODELS}]

    def is_among(some: list[str]) -> Schema:
        name = {"anyOf": [{"enum": some}, {"type": "array", "contains": {"enum": some}}]}
        return {"properties": {"name": name}, "required": ["name"]}

    rules = [{"if": is_among([name]), "then": _options(each)} for name, each in named.items()]
    if section == MODEL:
        library = _options(section.components[LIBRARY_MODELS])
        rules.append({"if": is_among(list(named)), "else": library} if named else library)
    mapping = {"required": ["name"], "properties": {"name": _one_or_more({"anyOf": names})}, "allOf": rules}
    return {"if": {"type": "object"}, "then": mapping, "else": {"anyOf": names}}


def spec_schema() -> Schema:
    """Of the components that are registered now."""
    resources = _closed({each: _option(Resources, each, is_swept=False) for each in Resources.model_fields})
    seed = {"type": "integer", "minimum": 0, "maximum": LARGEST_SEED}
    keys = {
        "name": ({"type": ["string", "number"]}, "The run folder's name; by default the file's stem."),
        "plugins": (_one_or_more(TEXT), "Files, packages or installed modules with your own components."),
        "seeds": (_one_or_more(seed), "Each fixes the poison, the trigger, the training and the trials."),
        "trained": (_one_or_more(TEXT), "A folder of models that stand in for those that the spec would train."),
        "include": (_one_or_more({"anyOf": [TEXT, {"$ref": "#"}]}), "Other specs, whose cells are added."),
        "exclude": (_one_or_more({"type": "object"}), "Cells to leave out, by their columns."),
        "resources": (_closed(dict.fromkeys(KINDS, resources)), "How tasks run."),
        "tune": ({"type": "object"}, "Settings for `patchsweep tune`."),
    }
    keys |= {
        each.key: (
            _one_or_more({"$ref": f"#/definitions/{each.column}"}),
            f"The {each.key}. A list of values is a sweep.",
        )
        for each in all_sections()
    }
    properties = {
        key: {"description": words, "if": {"type": "null"}, "else": own} for key, (own, words) in keys.items()
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "patchsweep spec",
        **_closed(properties),
        "patternProperties": {r"^(x-|_|\.|<<$)": {}},
        "anyOf": [{"required": ["datasets", "models"]}, {"required": ["include"]}, {"required": ["<<"]}],
        "definitions": {each.column: _entry(each) for each in all_sections()},
    }
