"""The few lines of a run's tables that `run` prints."""

import polars as pl
from rich.console import Console
from rich.table import Table

from orchestrator.results.folder import RunFolder

MAX_ROWS = 30
SECTIONS = ("dataset", "attack", "model", "defense", "cleanser")
FIGURES = {
    "models": ("clean_accuracy", "asr"),
    "detection": ("tpr", "tnr", "auroc", "passes_per_image"),
    "certification": ("undefended_accuracy", "clean_accuracy", "certified_accuracy"),
    "cleansing": ("poison_removed", "clean_removed", "asr_before", "asr", "clean_accuracy"),
}


def _settings(frame: pl.DataFrame, section: str) -> pl.Expr:
    """A component's name, with the options that differ among its rows."""
    options = [
        pl.when(pl.col(column).n_unique().over(section) > 1).then(
            pl.format(f"{column.partition('_')[2]}={{}}", pl.col(column).cast(pl.String).str.strip_suffix(".0"))
        )
        for column in frame.columns
        if column.startswith(f"{section}_")
    ]
    return pl.concat_str([pl.col(section), *options], separator=" ", ignore_nulls=True).alias(section)


def _notes(frame: pl.DataFrame) -> pl.Expr:
    dead = [
        pl.when(~pl.col(column)).then(pl.lit(f"{column.removesuffix('can_fire').replace('_', ' ')}never fires"))
        for column in frame.columns
        if column.endswith("can_fire")
    ]
    unwell = pl.when(pl.col("health") != "ok").then(pl.col("health"))
    return pl.concat_str([unwell, *dead], separator=", ", ignore_nulls=True).alias("note")


def _table(name: str, frame: pl.DataFrame) -> Table:
    sections = [section for section in SECTIONS if section in frame.columns]
    named = frame.select(*(_settings(frame, section) for section in sections), *FIGURES[name], _notes(frame), "health")
    # Unwell models get rows of their own, and so never enter a healthy mean.
    rows = named.group_by(*sections, "health", maintain_order=True).agg(
        pl.len().alias("seeds"), pl.col(FIGURES[name]).mean(), pl.col("note").max()
    )
    title = name
    if len(rows) > MAX_ROWS and name == "detection":
        kind = pl.col("defense").str.split(" ").list.first()
        best = (pl.col("tpr").fill_null(0) + pl.col("tnr")).rank("ordinal", descending=True)
        rows = rows.filter(best.over(*sections[:-1], kind, "health").fill_null(1) == 1)
        title += f": of {len(frame):,} rows, each defence's setting with the highest tpr + tnr on the test images"
    if len(rows) > MAX_ROWS:
        title += f" (the first {MAX_ROWS} of {len(rows):,})"
    varying = [column for column in sections if rows[column].n_unique() > 1] or sections[-1:]
    seeds = ["seeds"] if (rows["seeds"] > 1).any() else []
    shown = rows.head(MAX_ROWS).select(*varying, *seeds, *FIGURES[name], *(["note"] if any(rows["note"]) else []))
    table = Table(title=title, title_justify="left", box=None, padding=(0, 1), title_style="bold")
    for column, kind_of in shown.schema.items():
        table.add_column(
            column.removesuffix("_per_image"), justify="right" if kind_of.is_numeric() else "left", overflow="fold"
        )
    for row in shown.iter_rows(named=True):
        table.add_row(*(_cell(column, value) for column, value in row.items()))
    return table


def _cell(column: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}" if column == "passes_per_image" else f"{value:.3f}"
    return "-" if value is None else str(value)


def print_digest(folder: RunFolder, console: Console) -> None:
    for name in FIGURES:
        frame = pl.read_parquet(folder.table_file(name).read())
        if len(frame):
            console.print(_table(name, frame), soft_wrap=False)
            console.print()
