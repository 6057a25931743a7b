"""Means over seeds, with 95% intervals."""

from collections.abc import Iterable

import polars as pl

from orchestrator.analysis.firing import firing_columns
from orchestrator.analysis.intervals import student, wilson
from orchestrator.analysis.settings import setting_columns
from orchestrator.results.glossary import HISTOGRAMS, SHARES
from workers.errors import InputError, suggest

AREAS = {"auroc", "auroc_successful", "auroc_control"}


def is_rate(metric: str) -> bool:
    return metric in SHARES or metric == "balanced_accuracy"


def _range(metric: str) -> tuple[float | None, float | None]:
    """The values that a metric can take, at which its interval is cut off."""
    if is_rate(metric) or metric in (*AREAS, "patch_share"):
        return 0, 1
    if metric in (*_counts(), "train_loss", "loss", "passes_per_image", "passes", "seconds"):
        return 0, None
    return (-1, 1) if metric == "lead" else (None, None)


def _counts() -> dict[str, str]:
    """The thresholds on counts, each with the column that says out of how many."""
    histograms = (each for own in HISTOGRAMS.values() for each in own if each["counts"])
    return {each["threshold"]: f"defense_{each['counts']}" for each in histograms}


def summarise(
    rows: pl.DataFrame | pl.LazyFrame, metrics: Iterable[str] | str | None = None, by: Iterable[str] | str = ()
) -> pl.DataFrame:
    """One row for each setting and `health`, with `n` seeds and each metric's mean, `_low` and `_high`.

    The 95% interval is Student's t over seeds or, for a rate from one seed, Wilson's over images. `metrics` are all
    fractional results by default. `by` names further columns to keep apart.

    `rows` are from a table of results, with `seed`, `health` and every option that varies.
    """
    frame = rows.lazy().collect()
    keys = list(dict.fromkeys([*_names(by), *setting_columns(frame), *{"epoch"} & {*frame.columns}, "health"]))
    # Two runs never agree on `seconds`, so a cell that they share could not be counted once.
    usual = (name for name, kind in frame.schema.items() if kind.is_float() or (kind == pl.Boolean and name in SHARES))
    metrics = _names((name for name in usual if name not in (*keys, "seconds")) if metrics is None else metrics)
    frame = one_row_per_seed(frame, keys, metrics).with_columns(
        (pl.selectors.boolean() & pl.selectors.by_name(metrics)).cast(pl.Float64)
    )
    # Under a perturbation, rates are means over trials as well as images, so they are not binomial. An epoch's are
    # of a sample of the images.
    counted = (
        {}
        if "perturbation" in keys or "epoch" in keys
        else {name: count for name in metrics if (count := SHARES.get(name) or "") in frame}
    )
    firing = [column for column in firing_columns(frame) if column not in (*keys, *metrics)]
    groups = frame.group_by(keys, maintain_order=True).agg(
        pl.len().alias("n"),
        pl.col(metrics).mean(),
        pl.col(metrics).std().name.suffix(":deviation"),
        pl.col(metrics).count().name.suffix(":seeds"),
        *(pl.col(count).first().alias(f"{metric}:images") for metric, count in counted.items()),
        *(pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()) for column in firing),
    )
    estimates = (part for metric in metrics for part in (pl.col(metric), *_interval(groups, metric)))
    return groups.select(*keys, "n", *estimates, *firing)


def _names(given: Iterable[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def one_row_per_seed(frame: pl.DataFrame, keys: list[str], metrics: list[str]) -> pl.DataFrame:
    if not {"seed", "health"} <= set(frame.columns):
        raise InputError("a summary needs the columns seed and health, so that no failed model enters a mean unseen")
    for column in (*keys, *metrics):
        if column not in frame.columns:
            raise InputError(f"there is no column '{column}'. {suggest(column, frame.columns)}")
    keys = [key for key in keys if key != "seed"]
    # Runs that share a cell repeat its row, which is still one measurement, even if only one of them has a control.
    if frame.select(*keys, "seed").is_duplicated().any():
        known = (pl.col(name).fill_null(pl.col(name).drop_nulls().first().over(*keys, "seed")) for name in metrics)
        frame = frame.with_columns(known)
    frame = frame.unique([*keys, "seed", *metrics], keep="first", maintain_order=True)
    if frame.select(*keys, "seed").is_duplicated().any():
        raise InputError(
            "some rows have the same setting and seed but other metrics. Keep every option column that varies; if "
            "runs disagree, summarise them one at a time or by `run`"
        )
    return frame


def _interval(groups: pl.DataFrame, metric: str) -> list[pl.Expr]:
    mean, seeds = pl.col(metric), f"{metric}:seeds"
    ends = list(student(mean, pl.col(f"{metric}:deviation"), pl.col(seeds), set(groups[seeds])))
    if f"{metric}:images" in groups.columns:
        over_images = wilson(mean, pl.col(f"{metric}:images"))
        ends = [
            pl.when(pl.col("n") == 1).then(one).otherwise(many) for one, many in zip(over_images, ends, strict=True)
        ]
    least, most = _range(metric)
    most_there = pl.col(out_of) if (out_of := _counts().get(metric, "")) in groups.columns else most
    # An infinite value, such as a threshold that nothing passes, leaves no interval.
    ends = [end.fill_nan(None).clip(least, most_there) for end in ends]
    return [end.alias(f"{metric}_{side}") for end, side in zip(ends, ("low", "high"), strict=True)]
