"""The arguments that the commands for a user's own model share, and what they stand for."""

import csv
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.commands.common import console
from workers.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa
    from rich.progress import Progress

    from workers.guard.inputs import Inputs
    from workers.models.classifier import Classifier
    from workers.models.options import Model

CleanImages = Annotated[Path, typer.Argument(help="A folder of clean images that the model was not trained on.")]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model", help="A timm, torchvision, BagNet or plug-in model name; by default read from the checkpoint."
    ),
]
Weights = Annotated[
    Path | None, typer.Option(help="The model's checkpoint: a file, or a folder in the Hugging Face hub's layout.")
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Load a TorchScript or torch.export file, which can run any code.")
]
ClassOrder = Annotated[
    str | None, typer.Option(metavar="NAME,...", help="The class names in the order of the model's outputs.")
]
ImageSize = Annotated[
    int | None, typer.Option(help="Side of the model's input; by default the checkpoint's or the pretrained one.")
]
ModelOptions = Annotated[
    list[str] | None,
    typer.Option("--model-option", "-m", metavar="KEY=VALUE", help="A model option, such as precision=bfloat16."),
]
Mean = Annotated[
    str | None, typer.Option(metavar="R,G,B", help="Normalisation mean, if not the checkpoint's or the pretrained one.")
]
Std = Annotated[
    str | None, typer.Option(metavar="R,G,B", help="Normalisation standard deviation; defaults as for --mean.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="An option of the defence; see `patchsweep list`."),
]
Size = Annotated[int | None, typer.Option(help="Resize images to this side first, as a data set's `size` does.")]
Crop = Annotated[float | None, typer.Option(help="Keep this central share of the shorter side, such as 0.875.")]
Table = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .parquet or .csv file; CSV on standard output by default.")
]
Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1; a GPU by default if there is one.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Images in a forward pass.")]
Seed = Annotated[int, typer.Option(help="The seed of every random choice.")]


def key_values(pairs: list[str] | None, **flags: object) -> dict[str, Any]:
    """KEY=VALUE arguments, with the options that have flags of their own."""
    options: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    for pair in pairs or []:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"'{pair}' is not of the form KEY=VALUE")
        if key in options:
            raise InputError(f"{key} is given twice")
        options[key] = value
    return options


def load_plugins(plugins: list[str] | None) -> None:
    from workers.plugins.bundle import capture
    from workers.plugins.loading import load_afresh, target_of

    load_afresh(*(target_of(each, Path.cwd()) for each in plugins or ()))
    capture()


def model_options(given: dict[str, Any], inputs: "Inputs", complete: bool = True) -> "Model":
    from workers.guard.named_models import model_of

    model, remarks = model_of(given, inputs, complete)
    for remark in remarks:
        say(remark)
    return model


def opened(
    given: dict[str, Any], images: Path, device: str | None, class_order: str | None
) -> tuple["Model", "Classifier", "Inputs", list[str] | None]:
    """The model as it is, its clean images, and the order of its classes if that is stated."""
    from workers.guard.inputs import as_inputs, labelled_by_folder
    from workers.guard.named_models import choose_device, load_model, stated_order

    named = model_options(given, inputs := as_inputs(images, "held_out"))
    classifier = load_model(named, choose_device(device))
    return named, classifier, inputs, names_in(class_order) or stated_order(named, labelled_by_folder(inputs).classes)


def names_in(text: str | None) -> list[str] | None:
    """Between commas, with or without the brackets and quotes that messages show."""
    return (text and [name.strip() for name in next(csv.reader([text.strip("[] ")], skipinitialspace=True))]) or None


def check_output(output: Path | None) -> None:
    from workers.guard.output import check_table_path

    if not output:
        return
    if (output.parent / "run.json").exists():
        from orchestrator.results.glossary import table_names

        if output.name in [f"{table}.parquet" for table in table_names()]:
            raise InputError(f"{output} is the name of one of that run's own tables. Choose another --output")
    check_table_path(output)


def emit(chunks: Iterable["pa.Table"], output: Path | None) -> None:
    from workers.guard.output import stream_table, write_table

    if output:
        write_table(chunks, output)
    else:
        stream_table(chunks, sys.stdout.buffer)


def say(message: str) -> None:
    typer.echo(message, err=True)


@contextmanager
def working(shown: bool = True) -> Iterator["Progress"]:
    """Progress bars on a terminal, and warnings as plain lines afterwards."""
    from rich.progress import Progress

    errors = console(stderr=True)
    bars = Progress(console=errors, transient=True, redirect_stdout=False, disable=not (shown and errors.is_terminal))
    with warnings.catch_warnings(record=True) as caught, bars:
        yield bars
    for warning in caught:
        say(f"Warning: {warning.message}")
