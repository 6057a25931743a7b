"""`export`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands.common import HiddenPath, PluginOption, given_plugins
from orchestrator.commands.results import RunArgument


def export(
    run: RunArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the models' folders go.")],
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition on the table's rows.")] = None,
    data: Annotated[bool, typer.Option("--data", help="Also write the training, test and triggered images.")] = False,
    repaired: Annotated[bool, typer.Option("--repaired", help="Export the repaired models instead.")] = False,
    plugin: PluginOption = None,
    registered: HiddenPath = None,
) -> None:
    """Export a run's models for use without patchsweep.

    Each model gets a folder of its own.
    """
    from orchestrator.analysis.runs import find_runs
    from orchestrator.exporting import export_models

    runs, problems = find_runs(run), []
    for each in [each for each in runs if not each.is_search] or runs:
        target = output if len(runs) == 1 else output / each.folder.location.name
        for folder, problem in export_models(each, where, target, data, given_plugins(plugin, registered), repaired):
            typer.echo(folder)
            problems += (
                [f"{folder} has weights but no program, since torch.export failed: {problem}"] if problem else []
            )
    if problems:
        typer.echo("\n".join(problems), err=True)
        raise typer.Exit(1)
