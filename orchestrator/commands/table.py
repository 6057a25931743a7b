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
    rows: Annotated[str | None, typer.Option(help="What names a row; by default the attack.")] = None,
    columns: Annotated[str | None, typer.Option(help="What names a column; by default the method.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", help="The table to read; by default the one that has the metrics.")
    ] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition on its rows.")] = None,
    spread: Annotated[
        Literal["deviation", "interval", "none"], typer.Option(help="What follows each mean over seeds.")
    ] = "deviation",
    totals: Annotated[str, typer.Option(help="mean, worst, both or none.")] = "mean,worst",
    best: Annotated[
        Literal["high", "low", "none"] | None,
        typer.Option(help="Which values are best; by default the metric says."),
    ] = None,
    digits: Annotated[int | None, typer.Option(help="Decimals.")] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Print another name.")] = None,
    kind: Annotated[
        Literal["table", "csv", "markdown", "latex"] | None,
        typer.Option("--format", case_sensitive=False, help="Plain text by default, or what --output's ending says."),
    ] = None,
    output: OutputOption = None,
    force: ForceOption = False,
) -> None:
    """Make a paper's table: attacks by methods, over seeds, with mean and worst-case rows and the best in bold."""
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
