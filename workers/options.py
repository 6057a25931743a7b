"""The base of every component's options class."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from workers.errors import InputError, suggest
from workers.special_files import refuse_special_file

LARGEST_NUMBER = 10**9
LARGEST_SEED = 2**63 - 1
"""What a table's column holds."""

LATER = "left out of keys at its default"
"""Marks an option that came after results were stored without it, as in `Annotated[int, LATER]`.

Unless it is given, its column is null too, so that old and new rows of one setting stay alike.
"""

Fraction = Annotated[float, Field(ge=0, le=1)]
Percentile = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class Plot:
    """How a report draws a swept option, as in `grid: Annotated[int, Plot("Cells a side", log=True)] = 8`."""

    label: str
    usual: float | None = None
    """Where it is held while another option is drawn; by default at its default."""
    log: bool | None = None
    """Whether its axis is logarithmic; by default if its values span a factor of 8."""
    divides: str | None = None
    """A column that is divided by the option to give the axis."""
    within: str | None = None
    """An option that this one's range depends on. The two also get a heat map."""


def within_limits(component: type[BaseModel], option: str, value: Any) -> Any:
    """The limits of every option that sets no upper bound of its own."""
    largest = LARGEST_SEED if option.endswith("seed") else LARGEST_NUMBER
    is_vast = isinstance(value, int | float) and abs(value) > largest
    if is_vast and not any(hasattr(bound, "le") for bound in component.model_fields[option].metadata):
        raise ValueError(f"Input should be at most {largest:,} in size")
    if isinstance(value, Path):
        try:
            refuse_special_file(value)
        except InputError as error:
            raise ValueError(str(error)) from error
    return value


class Options(BaseModel):
    """Scalar options. Each field is a spec key, a line of `patchsweep list` and a table column.

    A field's docstring is its help text. A `Path` field is relative to the spec that holds it and enters content keys
    by the digest of what it names. A field that is None stays out of content keys, so a new option whose default is
    None leaves stored results valid. A validator's `ValueError` reaches the user with the spec's file and line.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @field_validator("*")
    @classmethod
    def _within_limits(cls, value: Any, info: ValidationInfo) -> Any:
        return within_limits(cls, info.field_name or "", value)

    def stated_options(self) -> dict[str, Any]:
        """As tables and saved specs have them."""
        fields = type(self).model_fields
        return {
            name: value for name, value in self if name in self.model_fields_set or LATER not in fields[name].metadata
        }

    def files(self) -> dict[str, Path]:
        """The options that name a file or a folder."""
        return {name: value for name, value in self if isinstance(value, Path)}


def summary_of(component: type) -> str:
    """The first paragraph of its docstring."""
    return " ".join(inspect.cleandoc(component.__doc__ or "").split("\n\n")[0].split())


Chosen = TypeVar("Chosen", bound=Options)


def validated(component: type[Chosen], name: str, options: Mapping[str, object]) -> Chosen:
    if unknown := [key for key in options if key not in component.model_fields]:
        raise InputError(f"{name} has no option '{unknown[0]}'. {suggest(unknown[0], component.model_fields)}")
    try:
        return component.model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join([name, *map(str, first["loc"][:1])])
        raise InputError(f"{where}: {first['msg'].removeprefix('Value error, ')}") from error


def leaf_types(annotation: Any) -> set[Any]:
    """The plain types that an annotation admits, None aside."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {type(value) for value in arguments} - {type(None)}
    if origin is Annotated:
        return leaf_types(arguments[0])
    if isinstance(origin, type) and issubclass(origin, Collection):
        return {origin}
    if arguments:
        return set().union(*map(leaf_types, arguments))
    return {annotation} - {type(None)}


def check_option_types(component: type[Options]) -> None:
    for option, field in component.model_fields.items():
        if not leaf_types(field.annotation) <= {bool, int, float, str, Path, tuple}:
            raise InputError(
                f"the option '{option}' must be a bool, int, float, str, Path, Literal or tuple, so that a spec can "
                "give it and a table can show it. Declare a constant as a ClassVar"
            )
        if (
            option != option.lower()
            or option == "digest"
            or (option == "name" and not hasattr(component, "architecture"))
        ):
            raise InputError(
                f"an option cannot be called '{option}': names are in lower case, and `name` and `digest` are taken"
            )


def parameters_as_options(function: Callable[..., Any], spared: Collection[str]) -> dict[str, Any]:
    """A function's parameters as fields for pydantic's `create_model`. A bare one has its default's type."""
    fields = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in spared or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind, default = parameter.annotation, parameter.default
        if isinstance(kind, str):
            kind = eval(kind, vars(inspect.getmodule(function) or inspect))
        default = tuple(default) if isinstance(default, list) else default
        if kind is parameter.empty:
            kind = tuple[type(default[0]), ...] if default and isinstance(default, tuple) else type(default)  # type: ignore[misc]
        elif get_origin(kind) is list:
            kind = tuple[get_args(kind)[0], ...]  # type: ignore[misc]
        is_option = leaf_types(kind) and leaf_types(kind) <= {bool, int, float, str, Path, tuple}
        # Such as `norm=nn.BatchNorm2d`, which keeps its default.
        if is_option or default is parameter.empty:
            fields[name] = kind, ... if default is parameter.empty else default
    return fields


@dataclass(frozen=True)
class DatasetInfo:
    """What is known of a data set before any image is decoded. Components check their options against it."""

    classes: tuple[str, ...]
    shape: tuple[int, int]
    """Height and width of the stored images."""
    train_counts: tuple[int, ...]
    """Training images of each class."""
    calibration_size: int
    test_size: int

    @property
    def train_size(self) -> int:
        return sum(self.train_counts)
