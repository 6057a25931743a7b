"""`status`, `query`, `diff` and `report`."""

import json
import shutil
import signal
import sys
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workers.errors import InputError

if TYPE_CHECKING:
    from orchestrator.results.folder import RunFolder

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run folder such as results/quick, or a folder of runs; a path or URI.")
]
RunsArgument = Annotated[
    list[str], typer.Argument(metavar="RUN...", help="Run folders or folders of runs; paths or URIs.")
]
OutputOption = Annotated[str | None, typer.Option("--output", "-o", help="A file to write, as a path or URI.")]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Let --output replace a file of another kind, but never a run's or a store's.")
]


def status(
    run: RunArgument, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per run.")] = False
) -> None:
    """Show a run's progress and failures.

    Counts the tasks by stage, and gives each failure's cause and log.
    """
    from orchestrator.analysis.runs import find_runs
    from orchestrator.analysis.status import Status

    found = [Status.of(each) for each in find_runs(run)]
    typer.echo(
        "\n".join(json.dumps(s.as_json()) for s in found) if as_json else "\n\n".join(s.as_text() for s in found)
    )


def query(
    runs: RunsArgument,
    sql: Annotated[str, typer.Argument(metavar="SQL", help='Try "SHOW TABLES" and "DESCRIBE detection".')],
    kind: Annotated[
        Literal["table", "csv", "markdown", "latex", "parquet"] | None,
        typer.Option("--format", case_sensitive=False, help="By default a table, or set by the extension of --output."),
    ] = None,
    output: OutputOption = None,
    over_seeds: Annotated[
        bool, typer.Option("--over-seeds", help="Average the result's rows over seeds, with 95% intervals.")
    ] = False,
    force: ForceOption = False,
) -> None:
    """Run SQL over the tables of one or several runs.

    The statement can read those tables and nothing else.
    """
    from orchestrator.analysis.answer import cautions, over_seeds_of
    from orchestrator.analysis.destinations import answer_file
    from orchestrator.analysis.export import export, format_of
    from orchestrator.analysis.results import Results
    from orchestrator.analysis.sql import explaining

    kind = kind or (format_of(output) if output else "table")
    if kind == "parquet" and not output and sys.stdout.isatty():
        raise InputError("Parquet is not text: give --output FILE")
    results = Results(*runs, warn=False)
    answer = results.sql(sql)
    with explaining({}):
        answer = over_seeds_of(results, answer) if over_seeds else answer
        if output:
            with answer_file(output, kind, force).publishing() as draft, draft.open("wb") as file:
                export(answer, kind, file)
        else:
            if hasattr(signal, "SIGPIPE"):  # So that `| head` ends it quietly.
                signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            export(answer, kind, sys.stdout.buffer, shutil.get_terminal_size().columns if sys.stdout.isatty() else None)
            sys.stdout.flush()
    for caution in cautions(results, sql, answer):
        typer.echo(caution, err=True)


def diff(
    first: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, as a path or URI.")],
    second: Annotated[str, typer.Argument(metavar="RUN", help="The run folder to compare it with.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print every difference, as JSON.")] = False,
) -> None:
    """Show what differs between two runs.

    Compares their specs, library versions and results.
    """
    from orchestrator.analysis.differences import Differences
    from orchestrator.analysis.runs import one_run

    runs = [one_run(first), one_run(second)]
    if runs[0].name == runs[1].name:
        runs = [replace(run, name=address) for run, address in zip(runs, (first, second), strict=True)]
    found = Differences.of(*runs)
    typer.echo(json.dumps(asdict(found), default=str) if as_json else found.as_text().rstrip())
    for caveat in filter(None, (run.caveat for run in runs)):
        typer.echo(caveat, err=True)


def report(
    run: RunArgument,
    output: Annotated[str | None, typer.Option("--output", "-o", help="Write here, not in the run folder.")] = None,
    figures: Annotated[int, typer.Option(min=0, help="Maximum number of figures of each kind.")] = 6,
    force: ForceOption = False,
) -> None:
    """Write a run's HTML report.

    Beside report.html go each figure as PDF, SVG and PNG, each table as LaTeX and CSV, and the BibTeX references.
    """
    from orchestrator.analysis.destinations import report_folder
    from orchestrator.analysis.runs import find_runs
    from orchestrator.report.publishing import publish
    from orchestrator.storage.location import Location

    runs = find_runs(run)
    for each in [each for each in runs if not each.is_search] or runs:
        target = each.folder.location
        if output:
            target = Location.of(output) if len(runs) == 1 else Location.of(output) / each.name
            target = report_folder(each, target, force)
        typer.echo(f"Report: {publish(each, target, figures)}")
        if each.caveat:
            typer.echo(each.caveat, err=True)


def report_after_run(folder: "RunFolder") -> None:
    """The sweep's work is safe by now, so no fault in drawing may pass for a fault in the sweep."""
    from orchestrator.analysis.runs import Run
    from orchestrator.report.publishing import refresh

    try:
        typer.echo(f"Report: {refresh(Run(folder.location.name, folder))}")
    except Exception as error:
        typer.echo(
            f"The tables are saved, but the report could not be written: {type(error).__name__}: {error}\n"
            f"`patchsweep report {folder.location}` tries again.",
            err=True,
        )
