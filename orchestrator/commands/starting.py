"""`init` and `schema`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands.common import PluginOption, find_spec, given_plugins
from orchestrator.commands.results import ForceOption, OutputOption
from workers.errors import InputError

STARTER = Path(__file__).parents[1] / "starter"
SPEC, PLUGIN, SCHEMA = "study.yaml", "methods.py", "spec.schema.json"


def _schema_text() -> str:
    from orchestrator.spec.json_schema import spec_schema

    return json.dumps(spec_schema(), indent=1) + "\n"


def init(folder: Annotated[Path, typer.Argument(help="The folder to write to.")] = Path()) -> None:
    """Write a starter spec and plug-in.

    The commented spec and the plug-in run as they are. A JSON Schema for your editor is written too.
    """
    if taken := [name for name in (SPEC, PLUGIN, SCHEMA) if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / taken[0]} exists already. Name another folder")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SPEC).write_bytes((STARTER / SPEC).read_bytes())
    (folder / PLUGIN).write_bytes((STARTER / f"{PLUGIN}.txt").read_bytes())
    given_plugins([str(folder / PLUGIN)]).load()
    (folder / SCHEMA).write_text(_schema_text())
    typer.echo(f"Wrote {SPEC}, {PLUGIN} and {SCHEMA} in {folder.absolute()}. There, try `patchsweep run {SPEC}`.")


def schema(
    spec: Annotated[Path | None, typer.Argument(metavar="[SPEC]", help="A spec whose plug-ins to include.")] = None,
    plugin: PluginOption = None,
    output: OutputOption = None,
    force: ForceOption = False,
) -> None:
    """Print the JSON Schema of specs.

    Editors use it to complete and check a spec.
    """
    from orchestrator.analysis.destinations import answer_file
    from orchestrator.spec.reading import load_plugins_of

    given_plugins(plugin).load()
    if spec:
        load_plugins_of(find_spec(spec))
    if output:
        answer_file(output, "schema", force).write(_schema_text())
    else:
        typer.echo(_schema_text(), nl=False)
