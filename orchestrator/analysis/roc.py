"""The ROC curve of one detector setting."""

import polars as pl

from workers.errors import InputError


def roc_curve(scores: pl.DataFrame) -> pl.DataFrame:
    """`fpr` and `tpr` from flagging the scores at or above each `threshold`, after a first row that flags nothing.

    Tied scores move both rates at once, so the area under the straight segments is the table's AUROC.
    """
    if scores["split"].n_unique() < 2:
        raise InputError("a ROC curve needs clean and triggered images, and this row has no attack")
    counts = scores.group_by(threshold="score").agg(
        fpr=(pl.col("split") == "clean").sum(), tpr=(pl.col("split") == "triggered").sum()
    )
    rates = pl.col("fpr", "tpr")
    curve = counts.sort("threshold", descending=True).with_columns(rates.cum_sum() / rates.sum())
    return pl.concat([pl.DataFrame([(None, 0.0, 0.0)], schema=curve.schema, orient="row"), curve])
