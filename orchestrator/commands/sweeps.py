"""`run`, `plan` and `gc`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize
from rich.table import Table

from orchestrator.commands.common import (
    AddressOption,
    CpusOption,
    HiddenPath,
    NameOption,
    PluginOption,
    ResultsOption,
    SetOption,
    SpecArgument,
    console,
    find_spec,
    given_plugins,
)
from orchestrator.commands.results import report_after_run
from orchestrator.results.words import duration


def run(
    spec: SpecArgument,
    results: ResultsOption = "results",
    address: AddressOption = None,
    cpus: CpusOption = None,
    in_process: Annotated[bool, typer.Option("--in-process", help="Run tasks one by one, without Ray.")] = False,
    report: Annotated[bool, typer.Option(help="Write report.html at the end.")] = True,
    plugin: PluginOption = None,
    overrides: SetOption = None,
    name: NameOption = None,
    registered: HiddenPath = None,
    shipped: HiddenPath = None,
    typed_in: HiddenPath = None,
    text: HiddenPath = None,
    receipt: HiddenPath = None,
) -> None:
    """Run a spec, or resume it.

    Only results that are not yet in the store are computed.
    """
    from orchestrator.analysis.digest import print_digest
    from orchestrator.execution.connect import Backend
    from orchestrator.execution.precision import read_spec_for
    from orchestrator.storage.location import Location
    from orchestrator.storage.store import Store
    from orchestrator.sweep import run_sweep

    out, messages, backend = console(), console(stderr=True), Backend(address, cpus, in_process)
    variation = {"overrides": tuple(overrides or ()), "folder": typed_in or Path(), "name": name, "text": text}
    store, given = Store(Location.of(results)), given_plugins(plugin, registered, shipped, **variation)
    checked = read_spec_for(backend, spec if shipped or text else find_spec(spec), messages.print, given)
    sweep = run_sweep(checked, store, backend, messages)
    if receipt:
        receipt.write_text(json.dumps(str(sweep.folder.location)))
    print_digest(sweep.folder, out)
    counts = {status: sweep.ledger.count(status) for status in ("done", "cached", "failed", "skipped")}
    out.print(f"Tasks: {', '.join(f'{count:,} {status}' for status, count in counts.items())}")
    out.print(f"Tables: {sweep.folder.location}")
    if report:
        report_after_run(sweep.folder)
    if counts["failed"]:
        out.print("The tables lack the rows of failed tasks. `patchsweep status` gives causes; a rerun retries them.")
        raise typer.Exit(1)


def plan(
    spec: SpecArgument,
    results: ResultsOption = "results",
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    plugin: PluginOption = None,
    overrides: SetOption = None,
    name: NameOption = None,
    cpus: CpusOption = None,
    estimates: Annotated[
        bool, typer.Option("--estimate/--no-estimate", help="Time each network for a moment, to estimate the run.")
    ] = True,
) -> None:
    """Check a spec and estimate its cost.

    Counts the tasks, and estimates their time and disk space. Does not start Ray or write anything.
    """
    from orchestrator.estimating import estimate
    from orchestrator.execution.connect import Backend
    from orchestrator.execution.precision import read_spec_for
    from orchestrator.plan import Planner
    from orchestrator.storage.layout import StoreLayout
    from orchestrator.storage.location import Location

    store, tell = StoreLayout(Location.of(results)), console(stderr=True).print
    store.check()
    given = given_plugins(plugin, overrides=tuple(overrides or ()), name=name)
    checked = read_spec_for(Backend(in_process=True), find_spec(spec), tell, given)
    summary = (planned := Planner(store).plan(checked)).summary()
    for remark in planned.remarks():
        tell(remark)
    guess = estimate(planned, cpus) if estimates else None
    if as_json:
        typer.echo(json.dumps(summary | {"estimate": guess and asdict(guess)}, indent=2))
        return
    table = Table("stage", box=None)
    for heading in ("tasks", "cached", "forward passes to make", *["task time"] * estimates):
        table.add_column(heading, justify="right")
    times = guess.stages | {"total": sum(guess.stages.values())} if guess else {}
    for stage, counts in (summary["stages"] | {"total": summary}).items():
        numbers = (f"{counts[name]:,}" for name in ("tasks", "cached", "forward_passes"))
        table.add_row(stage, *numbers, *[duration(times.get(stage, 0))] * estimates)
    out = console()
    out.print(f"{summary['name']}: {summary['cells']:,} cells on {summary['models']:,} models")
    out.print(table)
    if guess:
        time, size = duration(guess.seconds), filesize.decimal(round(guess.bytes))
        out.print(f"Estimate: {time} on this machine's {guess.machine}, and {size} more on disk. Downloads are extra.")
    if summary["absent_data"]:
        out.print(f"Not on this machine, so counted at their published sizes: {', '.join(summary['absent_data'])}")


def gc(
    results: ResultsOption = "results",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Remove unused entries from the store.

    An entry is kept if a run folder or a run in progress uses it.
    """
    from orchestrator.results.collection import collect_garbage
    from orchestrator.storage.layout import StoreLayout
    from orchestrator.storage.location import Location

    removed = collect_garbage(StoreLayout(Location.of(results)), dry_run)
    size = sum(info.size for info in removed) / 1e6
    typer.echo(f"{'Would remove' if dry_run else 'Removed'} {len(removed):,} files, {size:,.1f} MB")
