"""`scan`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.commands import own_model as own
from orchestrator.commands.common import PluginOption
from workers.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


def scan(
    images: Annotated[list[Path], typer.Argument(help="Image files and folders.")],
    guard: Annotated[Path | None, typer.Option(help="A guard that `calibrate` made.")] = None,
    weights: own.Weights = None,
    output: own.Table = None,
    verdicts_only: Annotated[
        bool, typer.Option("--verdicts-only", help="Stop each image's trials once its flag is settled; no scores.")
    ] = False,
    defense: Annotated[
        str | None, typer.Option(help="A certified defence against patches, in place of a guard.")
    ] = None,
    patch_size: Annotated[
        int | None, typer.Option(help="Side of the patch, in pixels of each image as you give it.")
    ] = None,
    patch_in: Annotated[
        str | None,
        typer.Option(metavar="image|input", help="With input, --patch-size is in pixels at the model's input."),
    ] = None,
    certify: Annotated[bool, typer.Option("--certify", help="Also say which labels no patch can change.")] = False,
    settings: own.Settings = None,
    model: own.ModelName = None,
    image_size: own.ImageSize = None,
    model_options: own.ModelOptions = None,
    mean: own.Mean = None,
    std: own.Std = None,
    size: own.Size = None,
    crop: own.Crop = None,
    device: own.Device = None,
    batch_size: own.BatchSize = None,
    trust_code: own.TrustCode = False,
    plugin: PluginOption = None,
) -> None:
    """Classify images and flag triggers or patches.

    Each image gets a label and a verdict, from a guard or from a certified defence.
    """
    if (guard is None) == (defense is None):
        raise InputError("give either --guard, from `patchsweep calibrate`, or --defense with a certified defence")
    of_certifier: dict[str, object] = {"patch-size": patch_size, "certify": certify, "set": settings, "size": size}
    of_certifier |= {"crop": crop, "image-size": image_size, "mean": mean, "std": std, "patch-in": patch_in}
    unused = of_certifier if guard else {"verdicts-only": verdicts_only}
    if given := [flag for flag, value in unused.items() if value]:
        raise InputError(f"--{given[0]} has no effect with {'--guard, which holds its settings' if guard else defense}")

    from workers.certified import CERTIFIERS
    from workers.guard.certified import CertifiedGuard
    from workers.guard.guard import Guard
    from workers.guard.guard_file import read_guard
    from workers.guard.inputs import as_inputs
    from workers.guard.named_models import choose_device, load_model
    from workers.models.described import size_options

    own.check_output(output)
    own.load_plugins(plugin)
    flags = {"image_size": image_size, "mean": mean, "std": std, "trust_code": trust_code or None}
    inputs, chosen = as_inputs(images), own.key_values(model_options, name=model, weights=weights, epochs=0, **flags)
    saved = read_guard(guard)[0] if guard else None
    if saved:
        # A guard's file never decides that code is trusted, nor which files are read.
        known = {
            key: value for key, value in (saved.model_options or {}).items() if key not in ("trust_code", "weights")
        }
        chosen = known | chosen | size_options(saved.input_format.shape) | {"precision": saved.precision}
    named = own.model_options(chosen, inputs, complete=not (saved and saved.model_options))
    classifier = load_model(named, choose_device(device))
    scanner: Guard | CertifiedGuard
    if guard:
        scanner, mode = Guard.load(guard, classifier), {"verdicts_only": verdicts_only}
    else:
        options = own.key_values(settings, patch_size=patch_size)
        CERTIFIERS.create(defense, options)
        options["patch_in"] = patch_in or "image"
        scanner = CertifiedGuard(classifier, None, str(defense), size=size, crop=crop, **options)
        mode = {"certify": certify}
    verdict, raised, before = "flagged" if guard else "alert", [], scanner.model.passes

    def counted(chunks: Iterator["pa.Table"]) -> Iterator["pa.Table"]:
        for chunk in chunks:
            raised.append(sum(chunk[verdict].to_pylist()))
            bars.advance(task, len(chunk))
            yield chunk

    with own.working(shown=output is not None) as bars:
        task = bars.add_task("scanning", total=len(inputs.split))
        own.emit(counted(scanner.stream(inputs, batch_size=batch_size, **mode)), output)
    count, passes = len(inputs.split), scanner.model.passes - before
    outcome = "flagged" if guard else "raised an alert"
    own.say(f"{sum(raised):,} of {count:,} images {outcome}, at {passes / count:.1f} forward passes each.")
