"""`tune`."""

import typer

from orchestrator.commands.common import (
    AddressOption,
    CpusOption,
    PluginOption,
    ResultsOption,
    SpecArgument,
    console,
    find_spec,
    given_plugins,
)


def tune(
    spec: SpecArgument,
    results: ResultsOption = "results",
    address: AddressOption = None,
    cpus: CpusOption = None,
    plugin: PluginOption = None,
) -> None:
    """Search a spec's training and defence options.

    Uses Ray Tune's ASHA, on validation images.
    """
    from orchestrator.execution.connect import Backend
    from orchestrator.execution.precision import read_spec_for
    from orchestrator.search.driver import run_search
    from orchestrator.storage.location import Location
    from orchestrator.storage.store import Store

    messages, backend = console(stderr=True), Backend(address, cpus)
    checked = read_spec_for(backend, find_spec(spec), messages.print, given_plugins(plugin))
    found = run_search(checked, Store(Location.of(results)), backend, messages)
    typer.echo(f"Trials: {found.folder.table_file('trials')}")
    if found.winner:
        best = found.trials.filter("winner").row(0, named=True)
        typer.echo(f"Best: trial {best['trial']}, with {best['metric']} = {best['value']:.4g} on validation images")
        typer.echo(f"For results to report, run it on the test images: {found.folder.location / 'best.yaml'}")
    else:
        typer.echo(f"No candidate has a value at the last rung: {found.trials['problem'].drop_nulls().first()!s}")
    if not found.winner or found.trials["failed"].any():
        raise typer.Exit(1)
