"""A sweep against one Ray Tune trial for each cell, and against the limit. Then what a rerun costs."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import tune_baseline
from benchmarks.bare import best_setup, limit
from benchmarks.command import Run, execute
from benchmarks.figures import VIT, Bench, Figure, agree
from workers.models.options import Model

ABLATION = {
    "grid": [4, 8],
    "drop": [2, 4, 6],
    "trials": [8, 16, 32],
    "drop_percentile": [90, 95, 99],
    "shuffle_percentile": [5, 10],
}
SCORING = ABLATION | {"trials": [16], "drop_percentile": [90], "shuffle_percentile": [10]}
MORE_THRESHOLDS = {"drop_percentile": list(range(50, 90)), "shuffle_percentile": list(range(11, 36))}
IMAGES_THAT_ROUNDING_MAY_TURN = 2


def _spec(dataset: dict[str, Any], model: dict[str, Any], axes: dict[str, Any]) -> dict[str, Any]:
    defenses = [{"name": "patch_processing"} | axes]
    return {"datasets": [dataset], "attacks": ["badnets"], "models": [model], "defenses": defenses}


def _equal_cells(run: Run, baseline: pl.DataFrame) -> int:
    ours = run.table("detection").with_columns(**{axis: pl.col(f"defense_{axis}").cast(int) for axis in ABLATION})
    both = ours.join(baseline, list(ABLATION), suffix="_baseline", validate="1:1")
    agree(len(both) == len(ours) == len(baseline), "they have other cells")
    gaps = both.select((pl.col(name) - pl.col(f"{name}_baseline")).abs() for name in ("k_d", "k_s", "tpr", "tnr"))
    turned = max((gaps["tpr"] * both["n_triggered"]).max(), (gaps["tnr"] * both["n_clean"]).max())
    agree(round(turned) <= IMAGES_THAT_ROUNDING_MAY_TURN, f"a cell's verdicts differ on {turned:.0f} images")
    return int((gaps.max_horizontal() < 1e-9).sum())


def _against_tune(what: str, spec: dict[str, Any], run: Run, checkpoint: Path, least: float) -> Iterator[Figure]:
    dataset, model = spec["datasets"][0], Model(**spec["models"][0])
    axes, table = {axis: spec["defenses"][0][axis] for axis in ABLATION}, run.folder.parent / "baseline.parquet"
    floor = limit(model, run.passes("train"), run.passes("score"))
    study = tune_baseline.Study(dataset, model, axes, checkpoint, best_setup(model, "forward"), table)
    seconds = execute(tune_baseline.command(study)).seconds
    cells, images = math.prod(map(len, axes.values())), dataset["calibration_size"] + 2 * dataset["test_size"]
    passes = sum(images * (1 + 2 * cell[2]) for cell in product(*axes.values()))
    equal = _equal_cells(run, pl.read_parquet(table))
    note = f"{run.cost.seconds:.0f} s against {seconds:.0f} s; {equal} of {cells} cells are identical"
    yield Figure(f"{what}, against Ray Tune", seconds / run.cost.seconds, "times as fast", note, least)
    note = f"{run.passes('score'):,} scoring passes against Tune's {passes:,}"
    yield Figure(f"{what}, against the limit", run.cost.seconds / floor, f"times its {floor:.0f} s", note)


def figures(bench: Bench) -> Iterator[Figure]:
    spec = _spec(bench.sample(2000, 80, 60), bench.model(VIT, 64, epochs=2), ABLATION)
    run = Run.of(spec, bench.scratch / "ablation")
    checkpoint = run.weights()
    yield from _against_tune("Ablation", spec, run, checkpoint, least=10)

    yield Figure("Rerun with nothing to do", Run.of(spec, run.folder.parent).cost.seconds, "s", most=5)
    spec["defenses"].append({"name": "patch_processing"} | MORE_THRESHOLDS)
    more = Run.of(spec, run.folder.parent)
    added = len(more.table("detection")) - math.prod(map(len, ABLATION.values()))
    yield Figure(f"{added:,} more threshold settings", more.cost.seconds, "s", "a new report included", most=10)

    for precision, images in (("float32", 200), ("bfloat16", 500)):
        model = bench.model(VIT, 64, epochs=0, weights=str(checkpoint), precision=precision)
        spec = _spec(bench.sample(2000, images, images), model, SCORING)
        run = Run.of(spec, bench.scratch / precision)
        yield from _against_tune(f"Scoring alone in {precision}", spec, run, checkpoint, least=1.5)
