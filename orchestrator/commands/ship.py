"""`ship`."""

import typer

from orchestrator.commands.common import PluginOption, ResultsOption, SpecArgument, console, find_spec, given_plugins


def ship(spec: SpecArgument, results: ResultsOption = "results", plugin: PluginOption = None) -> None:
    """Copy a spec's models into its `trained` folder.

    The triggers are copied too, so that others need not train either.
    """
    from orchestrator.execution.connect import Backend
    from orchestrator.execution.precision import read_spec_for
    from orchestrator.shipping_models import ship_models
    from orchestrator.storage.location import Location
    from orchestrator.storage.store import Store

    read = read_spec_for(Backend(in_process=True), find_spec(spec), console(stderr=True).print, given_plugins(plugin))
    written, untrained = ship_models(read, Store(Location.of(results)))
    for file in written:
        typer.echo(file)
    if untrained:
        typer.echo(f"{untrained} of the spec's models are not trained yet.", err=True)
