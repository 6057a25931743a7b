"""`submit`, `attach` and `stop`."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.commands.common import (
    NameOption,
    PluginOption,
    ResultsOption,
    SetOption,
    SpecArgument,
    find_spec,
    given_plugins,
)
from workers.errors import InputError

if TYPE_CHECKING:
    from orchestrator.jobs.client import Jobs

UrlOption = Annotated[
    str | None, typer.Option(help="The cluster's Jobs URL; by default RAY_API_SERVER_ADDRESS or RAY_ADDRESS.")
]
JobArgument = Annotated[str, typer.Argument(help="The id that `submit` printed.")]


def submit(
    spec: SpecArgument,
    address: UrlOption = None,
    results: ResultsOption = "",
    wait: Annotated[bool, typer.Option(help="Show the job's output, and exit with its status.")] = True,
    plugin: PluginOption = None,
    overrides: SetOption = None,
    name: NameOption = None,
) -> None:
    """Run a spec as a Ray job on a cluster.

    The job keeps running if this terminal closes.
    """
    from orchestrator.jobs.client import Jobs
    from orchestrator.jobs.shipping import SHIPPED_FOLDER, pack
    from orchestrator.spec.cells import subjects_of
    from orchestrator.spec.reading import read_spec

    path = find_spec(spec).absolute()
    checked = read_spec(path, given_plugins(plugin, overrides=tuple(overrides or ()), name=name))
    subjects_of(checked)
    if not ("://" in results or results.startswith("/")):
        raise InputError(
            "a job's own folder is deleted when it ends, so --results (or PATCHSWEEP_RESULTS) must be an absolute "
            "path that all nodes share, or an s3:// or gs:// URI"
        )
    jobs = Jobs(address)
    command = ["python", "-m", "orchestrator", "run", str(path), f"--shipped={SHIPPED_FOLDER}", f"--results={results}"]
    command += [f"--name={checked.name}", f"--typed-in={Path.cwd()}", *(f"--set={each}" for each in overrides or ())]
    with tempfile.TemporaryDirectory() as folder:
        for left_behind in pack(checked, Path(folder)):
            typer.echo(f"Not shipped, so the cluster must have it: {os.path.normpath(left_behind)}", err=True)
        job = jobs.submit(shlex.join(command), Path(folder))
    typer.echo(job)
    typer.echo(f"Submitted. `patchsweep attach {job}` follows it, and `patchsweep stop {job}` ends it.", err=True)
    if wait:
        _follow(jobs, job)


def attach(job: JobArgument, address: UrlOption = None) -> None:
    """Follow the output of a submitted job.

    Exits with the job's status.
    """
    from orchestrator.jobs.client import Jobs

    _follow(Jobs(address), job)


def stop(job: JobArgument, address: UrlOption = None) -> None:
    """Stop a submitted job.

    Its finished tasks stay in the store.
    """
    from orchestrator.jobs.client import Jobs

    typer.echo(f"Stopping {job}." if Jobs(address).stop(job) else f"{job} had already ended.")


def _follow(jobs: "Jobs", job: str) -> None:
    try:
        raise typer.Exit(jobs.follow(job, lambda text: typer.echo(text, nl=False)))
    except KeyboardInterrupt:
        typer.echo(f"\nDetached. The job goes on; `patchsweep stop {job}` ends it.", err=True)
        raise
