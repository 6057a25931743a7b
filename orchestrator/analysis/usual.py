"""Where one setting must stand for a sweep, it is the one nearest the defaults, and never the one that did best."""

from collections.abc import Mapping, Sequence
from typing import Any


def distance_from_usual(setting: Mapping[str, Any], usuals: Mapping[str, Any]) -> float:
    """The sum, over the options that have a usual value, of a relative distance from it between 0 and 1."""
    total = 0.0
    for column, usual in usuals.items():
        if (value := setting.get(column)) is not None and value != usual:
            is_amount = isinstance(usual, int | float) and isinstance(value, int | float)
            total += abs(value - usual) / (abs(value) + abs(usual)) if is_amount else 1
    return total


def most_usual(settings: Sequence[Mapping[str, Any]], usuals: Mapping[str, Any]) -> int:
    """The index of the setting nearest the usual values. It does not depend on their order."""
    distances = [distance_from_usual(setting, usuals) for setting in settings]
    least = min(distances)
    tied = (index for index, distance in enumerate(distances) if distance == least)
    return min(tied, key=lambda index: repr(sorted(settings[index].items())))
