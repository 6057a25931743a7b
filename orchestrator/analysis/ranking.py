"""Which detector setting wins, and by how much."""

import polars as pl

from orchestrator.analysis.firing import can_fire
from orchestrator.analysis.settings import VICTIM, setting_columns
from orchestrator.analysis.summary import one_row_per_seed, summarise

PICKED_ON_TEST_IMAGES = "the setting with the highest mean of tpr and tnr over attacks, picked on the test images"
_METRICS = ("balanced_accuracy", "lead", "tpr", "tnr", "auroc")
_CONTROLS = ("tpr_control", "auroc_control")


def _columns(frame: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Those that name a contest, and those that name an entrant in it."""
    return setting_columns(frame, ("dataset", "model")), setting_columns(frame, ("dataset", "model", "defense"))


def rank_settings(detection: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """Detector settings for each data set and model, by the mean of TPR and TNR over the healthy backdoored models.

    A defender does not know the attack, so a setting is judged on all of them at once. Those that met fewer `models`
    rank below those that met more. `lead` is the difference from the winner on the models that both met, so its
    interval over seeds is a paired one. A setting that can fire on none of its models comes last, and has no `rank`.

    `detection` holds rows of that table, with all their option columns.
    """
    frame = detection.lazy().filter(pl.col("health") == "ok", pl.col("tpr").is_not_null()).collect()
    contest, entrant = _columns(frame)
    frame = one_row_per_seed(
        frame, setting_columns(frame), ["tpr", "tnr", *(name for name in _CONTROLS if name in frame)]
    )
    frame = frame.with_columns(balanced_accuracy=(pl.col("tpr") + pl.col("tnr")) / 2, fires=can_fire(frame))
    standings = (
        frame.group_by(*entrant, "seed")
        .agg(pl.len(), pl.col("fires").any(), pl.col("balanced_accuracy", "auroc", "passes_per_image").mean())
        .group_by(entrant)
        .agg(
            pl.col("len").sum().alias("models"),
            pl.col("fires").any(),
            pl.col("balanced_accuracy", "auroc", "passes_per_image").mean(),
        )
        .sort(
            *contest,
            ~pl.col("fires"),
            -pl.col("models").cast(pl.Int64),
            -pl.col("balanced_accuracy").round(12),
            -pl.col("auroc").round(12),
            "passes_per_image",
            *setting_columns(frame, ["defense"]),
        )
        .select(
            *entrant,
            "models",
            "passes_per_image",
            rank=pl.when("fires").then(pl.int_range(1, pl.len() + 1).over(contest)),
        )
    )
    ranked = frame.join(standings.select(*entrant, "rank"), entrant, nulls_equal=True)
    winners = pl.col("balanced_accuracy").filter(pl.col("rank") == 1).mean()
    lead = pl.col("balanced_accuracy") - winners.over(*setting_columns(frame, VICTIM), "seed")
    # A mean over the few models that have a control could not be set beside the others.
    controls = {
        name: pl.when(pl.col(name).is_not_null().all().over(entrant)).then(name) for name in _CONTROLS if name in frame
    }
    metrics = [*_METRICS, *controls]
    per_seed = (
        ranked.with_columns(lead=lead, **controls).group_by(*entrant, "health", "seed").agg(pl.col(metrics).mean())
    )
    summary = summarise(per_seed.sort("seed"), metrics).drop("health")
    return standings.join(summary, entrant, nulls_equal=True, maintain_order="left")


def best_settings(detection: pl.DataFrame) -> pl.DataFrame:
    """The rows of each defence's highest-ranked setting. Metrics picked this way are optimistic: say so."""
    _, entrant = _columns(detection)
    ranks = rank_settings(detection).select(*entrant, "rank")
    ranked = detection.join(ranks, entrant, how="left", nulls_equal=True, maintain_order="left")
    # Where none of its settings is ranked, the first stands for the defence, and one that can fire if there is any.
    silent = ~(can_fire(detection) & pl.col("tnr").is_not_null()).any().over(entrant)
    place = pl.struct(pl.col("rank").fill_null(len(detection) + 1), "silent", *setting_columns(detection, ["defense"]))
    is_first = place.rank("dense").over(*setting_columns(detection, VICTIM), "defense") == 1
    return ranked.with_columns(silent=silent).filter(is_first).drop("silent")
