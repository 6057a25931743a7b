"""Ten times the images, cells or trials. Time is that of the tasks, since start-up would flatter the ratio."""

from collections.abc import Iterator
from typing import Any

from benchmarks.command import Run
from benchmarks.figures import VIT, Bench, Figure


def _spec(bench: Bench, images: int = 1, cells: int = 1, trials: int = 1) -> dict[str, Any]:
    dataset = bench.sample(400, 70, 70)
    dataset |= {option: images * count for option, count in dataset.items() if option != "name"}
    defense = {"name": "patch_processing", "trials": 8 * trials}
    sections = {"datasets": [dataset], "attacks": ["badnets"], "models": [bench.model(VIT, 64, epochs=1)]}
    return sections | {"seeds": list(range(cells)), "defenses": [defense], "resources": {"train": {"cpus": 1}}}


def figures(bench: Bench) -> Iterator[Figure]:
    small = Run.of(_spec(bench), bench.scratch / "small")
    for axis in ("images", "cells", "trials"):
        large = Run.of(_spec(bench, **{axis: 10}), bench.scratch / axis)
        before, after = (run.table("tasks")["seconds"].sum() for run in (small, large))
        note = (
            f"{before:.1f} and {after:.1f} s; the commands took {small.cost.seconds:.0f} and {large.cost.seconds:.0f}"
        )
        yield Figure(f"Ten times the {axis}", after / before, "times the time", note, most=11)
        before, after = small.cost.megabytes, large.cost.megabytes
        note = f"{before:,.0f} and {after:,.0f} MB"
        yield Figure(f"Ten times the {axis}", after / before, "times a worker's peak memory", note, most=1.5)
