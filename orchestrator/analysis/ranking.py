"""Which detector setting wins, and by how much."""

import polars as pl

from orchestrator.analysis.settings import VICTIM, setting_columns
from orchestrator.analysis.summary import one_row_per_seed, summarise

PICKED_ON_TEST_IMAGES = "the setting with the highest mean of tpr and tnr over attacks, picked on the test images"
_FIGURES = ("balanced_accuracy", "lead", "tpr", "tnr", "auroc")


def _columns(frame: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Those that name a contest, and those that name an entrant in it."""
    return setting_columns(frame, ("dataset", "model")), setting_columns(frame, ("dataset", "model", "defense"))


def rank_settings(detection: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """Detector settings for each data set and model, by the mean of TPR and TNR over the healthy backdoored models.

    A defender does not know the attack, so a setting is judged on all of them at once. Those that met fewer `models`
    rank below those that met more. `lead` is the difference from the winner on the models that both met, so its
    interval over seeds is a paired one.
    """
    frame = detection.lazy().filter(pl.col("health") == "ok", pl.col("tpr").is_not_null()).collect()
    contest, entrant = _columns(frame)
    frame = one_row_per_seed(frame, setting_columns(frame), ["tpr", "tnr"])
    frame = frame.with_columns(balanced_accuracy=(pl.col("tpr") + pl.col("tnr")) / 2)
    standings = (
        frame.group_by(*entrant, "seed")
        .agg(pl.len(), pl.col("balanced_accuracy", "auroc", "passes_per_image").mean())
        .group_by(entrant)
        .agg(pl.col("len").sum().alias("models"), pl.col("balanced_accuracy", "auroc", "passes_per_image").mean())
        .sort(
            *contest,
            -pl.col("models").cast(pl.Int64),
            -pl.col("balanced_accuracy").round(12),
            -pl.col("auroc").round(12),
            "passes_per_image",
            *setting_columns(frame, ["defense"]),
        )
        .select(*entrant, "models", "passes_per_image", rank=pl.int_range(1, pl.len() + 1).over(contest))
    )
    ranked = frame.join(standings.select(*entrant, "rank"), entrant, nulls_equal=True)
    winners = pl.col("balanced_accuracy").filter(pl.col("rank") == 1).mean()
    lead = pl.col("balanced_accuracy") - winners.over(*setting_columns(frame, VICTIM), "seed")
    per_seed = ranked.with_columns(lead=lead).group_by(*entrant, "health", "seed").agg(pl.col(_FIGURES).mean())
    summary = summarise(per_seed.sort("seed"), _FIGURES).drop("health")
    return standings.join(summary, entrant, nulls_equal=True, maintain_order="left")


def best_settings(detection: pl.DataFrame) -> pl.DataFrame:
    """The rows of each defence's highest-ranked setting. Figures picked this way are optimistic: say so."""
    _, entrant = _columns(detection)
    ranks = rank_settings(detection).select(*entrant, "rank")
    ranked = detection.join(ranks, entrant, how="left", nulls_equal=True, maintain_order="left")
    # Where no backdoor took, nothing is ranked, and the first setting stands for the defence.
    place = pl.struct(pl.col("rank").fill_null(len(detection) + 1), *setting_columns(detection, ["defense"]))
    return ranked.filter(place.rank("dense").over(*setting_columns(detection, VICTIM), "defense") == 1)
