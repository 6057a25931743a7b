"""The `patchsweep` command. Exit status: 0 done, 1 some tasks failed, 2 bad input, 130 interrupted."""

import atexit
import gc
import signal
import sys

import typer

from orchestrator.commands import (
    audit,
    calibrate,
    clean,
    export,
    jobs,
    listing,
    repair,
    results,
    scan,
    search,
    ship,
    starting,
    sweeps,
    table,
)
from workers.errors import InputError

app = typer.Typer(
    help="Sweeps of backdoor and adversarial-patch defences, from one YAML file to Parquet tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(starting.init)
app.command()(sweeps.run)
app.command()(sweeps.plan)
app.command()(results.status)
app.command()(results.query)
app.command()(table.table)
app.command()(results.diff)
app.command()(results.report)
app.command()(export.export)
app.command()(ship.ship)
app.command()(calibrate.calibrate)
app.command()(scan.scan)
app.command()(clean.clean)
app.command()(repair.repair)
app.command()(audit.audit)
app.command("list")(listing.list_components)
app.command()(starting.schema)
app.command()(jobs.submit)
app.command()(jobs.attach)
app.command()(jobs.stop)
app.command()(search.tune)
app.command()(sweeps.gc)


def _run_command() -> None:
    try:
        app(prog_name="patchsweep")
    except Exception as error:
        # Only a command that could have run a plug-in has imported this.
        if "workers.plugins.locality" in sys.modules and not isinstance(error, InputError):
            with sys.modules["workers.plugins.locality"].blaming_plugins():
                raise
        raise


def main() -> None:
    # Searching PyTorch's many objects for cycles costs half a second at import, and a second at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_command()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
