"""`table`."""

import sys
from typing import Annotated, Literal

import typer

from orchestrator.commands.results import ForceOption, OutputOption, RunsArgument
from workers.errors import InputError


def _names(given: list[str]) -> dict[str, str]:
    if wrong := [each for each in given if "=" not in each]:
        raise InputError(f"--rename takes OLD=NEW, and not {wrong[0]!r}")
    return {old: new for old, _, new in (each.rpartition("=") for each in given)}


def table(
    runs: RunsArgument,
    values: Annotated[
        str | None, typer.Option("--values", "--value", help="The metrics in each cell: tpr, or clean_accuracy,asr.")
    ] = None,
    rows: Annotated[str | None, typer.Option(help="Fields that label the rows; by default the attack.")] = None,
    columns: Annotated[str | None, typer.Option(help="Fields that label the columns; by default the method.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", help="The table to read; by default the one that has the metrics.")
    ] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition on the source table's rows.")] = None,
    spread: Annotated[
        Literal["deviation", "interval", "none"], typer.Option(help="The spread shown after each mean over seeds.")
    ] = "deviation",
    totals: Annotated[str, typer.Option(help="Totals to add: mean, worst, both or none.")] = "mean,worst",
    best: Annotated[
        Literal["high", "low", "none"] | None,
        typer.Option(help="Which values are best; by default set by the metric."),
    ] = None,
    digits: Annotated[int | None, typer.Option(help="Decimals.")] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a row, column or heading.")
    ] = None,
    kind: Annotated[
        Literal["table", "csv", "markdown", "latex"] | None,
        typer.Option("--format", case_sensitive=False, help="By default plain text, or set by --output's extension."),
    ] = None,
    output: OutputOption = None,
    force: ForceOption = False,
) -> None:
    """Make a results table for a paper.

    Shows attacks by methods, averaged over seeds, with mean and worst-case rows and the best values in bold.
    """
    from orchestrator.analysis.export import format_of
    from orchestrator.tabulating import request

    looks = {"spread": spread, "totals": totals, "best": best, "digits": digits, "names": _names(rename or [])}
    made = request.table(runs, values, rows, columns, source=source, where=where, **looks)  # type: ignore[arg-type]
    kind = kind or (format_of(output) if output else "table")  # type: ignore[assignment]
    if output:
        made.save(output, kind, force)
    else:
        sys.stdout.buffer.write(made.text(kind or "table").encode())
        sys.stdout.flush()
    if output or kind == "csv":
        typer.echo(" ".join(made.notes), err=True)
