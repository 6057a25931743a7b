"""Where one setting must stand for a sweep, it is the one nearest the papers', and never the one that did best."""

from collections.abc import Mapping, Sequence
from typing import Any

USUAL: dict[str, Any] = {
    "defense_grid": 8,
    "defense_drop": 6,
    "defense_trials": 32,
    "defense_fill": "mean",
    "defense_drop_percentile": 90,
    "defense_shuffle_percentile": 10,
    "defense_drop_threshold": None,
    "defense_shuffle_threshold": None,
    "defense_fpr": 0.05,
    "defense_tau": 0.5,
    "defense_patch_size": 32,
}


def oddness(setting: Mapping[str, Any], usuals: Mapping[str, Any]) -> float:
    """The sum, over the options that have a usual value, of a relative distance from it between 0 and 1."""
    total = 0.0
    for column, usual in usuals.items():
        if (value := setting.get(column)) is not None and value != usual:
            total += abs(value - usual) / (abs(value) + abs(usual)) if isinstance(usual, int | float) else 1
    return total


def most_usual(settings: Sequence[Mapping[str, Any]], usuals: Mapping[str, Any] = USUAL) -> int:
    """The index of the least odd setting. It does not depend on their order."""
    distances = [oddness(setting, usuals) for setting in settings]
    least = min(distances)
    tied = (index for index, distance in enumerate(distances) if distance == least)
    return min(tied, key=lambda index: repr(sorted(settings[index].items())))
