"""Arguments and output that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from workers.errors import InputError, suggest
from workers.special_files import refuse_special_file

if TYPE_CHECKING:
    from orchestrator.spec.reading import Given

_PACKAGE = Path(__file__).parents[1]
BUNDLED_SPECS = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"
"""Inside the package in a wheel, and beside it in a checkout."""
PIPED_WIDTH = 200
MOST_CPUS = 4096

SpecArgument = Annotated[
    Path, typer.Argument(metavar="SPEC", help="A YAML file, or the name of a bundled spec such as quick.")
]
ResultsOption = Annotated[
    str,
    typer.Option(envvar="PATCHSWEEP_RESULTS", help="A folder, or an s3:// or gs:// URI, for the store and the runs."),
]
AddressOption = Annotated[
    str | None, typer.Option(help="A running Ray cluster that this machine belongs to: auto, or the head's HOST:PORT.")
]
CpusOption = Annotated[
    int | None, typer.Option(min=1, max=MOST_CPUS, help="Cores for the private Ray instance; all by default.")
]
PluginOption = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="A file, package or installed module with your own components.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override the spec, as in models.epochs=1. The run gets its own folder."
    ),
]
NameOption = Annotated[str | None, typer.Option(help="The run folder's name, in place of the spec's.")]
HiddenPath = Annotated[Path | None, typer.Option(hidden=True)]


def given_plugins(
    plugins: list[str] | None, registered: Path | None = None, shipped: Path | None = None, **more: Any
) -> "Given":
    from orchestrator.spec.reading import Given
    from workers.plugins.loading import target_of

    return Given(
        tuple(target_of(each, Path.cwd()) for each in plugins or ()), registered, shipped and shipped.absolute(), **more
    )


def console(stderr: bool = False) -> Console:
    """Prints text as it is: users' names are never read as markup, and paths are never broken across lines."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = PIPED_WIDTH
    return made


def bundled_specs() -> dict[str, Path]:
    return {
        path.relative_to(BUNDLED_SPECS).with_suffix("").as_posix(): path
        for path in sorted(BUNDLED_SPECS.rglob("*.yaml"))
        if path.parent.name != "cluster"
    }


def find_spec(given: Path) -> Path:
    if given.is_file():
        return given
    refuse_special_file(given)
    bundled = bundled_specs()
    for name, path in bundled.items():
        if given.as_posix() in (name, f"specs/{name}.yaml"):
            return path
    raise InputError(f"there is no spec file {given}, and no bundled spec of that name. {suggest(given.stem, bundled)}")
