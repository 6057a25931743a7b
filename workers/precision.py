"""Precisions, and what `auto` stands for. It is replaced as it is read, so no key or table ever holds it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from workers.devices import local_hardware

Precision = Literal["float32", "bfloat16"]


def faster_here() -> Precision:
    """bfloat16 if the default device has instructions for it."""
    return "bfloat16" if local_hardware().has_bfloat16(on_gpu=True) else "float32"


_auto: ContextVar[Callable[[], Precision]] = ContextVar("auto", default=faster_here)


@contextmanager
def auto_meaning(choose: Callable[[], Precision]) -> Iterator[None]:
    """For options that are read on one machine and computed with on another."""
    token = _auto.set(choose)
    try:
        yield
    finally:
        _auto.reset(token)


def resolve(given: object) -> object:
    """The validator of a `precision` option."""
    if given not in (*get_args(Precision), "auto"):
        raise ValueError("Input should be 'float32', 'bfloat16' or 'auto'")
    return _auto.get()() if given == "auto" else given


PrecisionOption = Annotated[Precision, BeforeValidator(resolve, Literal[Precision, "auto"])]
