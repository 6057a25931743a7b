"""Wall-clock timing in this process."""

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import torch

Result = TypeVar("Result")
Work = Callable[[], object]


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    began = _now()
    result = work()
    return _now() - began, result


def seconds_each(work: Work, patience: float = 0.5) -> float:
    """The mean of the calls that fit in `patience` seconds, after one to warm up."""
    work()
    calls, began = 0, _now()
    while not calls or time.perf_counter() - began < patience:
        work()
        calls += 1
    return (_now() - began) / calls


def in_turns(*sides: Work, rounds: int = 3) -> list[float]:
    """Each side's median seconds. They take turns, so that a slow spell of the machine falls on all."""
    return [
        statistics.median(each) for each in zip(*([timed(s)[0] for s in sides] for _ in range(rounds)), strict=True)
    ]
