"""`repair`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands import own_model as own
from orchestrator.commands.common import PluginOption
from workers.errors import InputError


def repair(
    images: own.CleanImages,
    model: own.ModelName = None,
    weights: own.Weights = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where the repaired weights go: a .safetensors or .pt file.")
    ] = Path("repaired.safetensors"),
    method: Annotated[str | None, typer.Option("--repair", help="Any repair; see `patchsweep list repairs`.")] = None,
    settings: own.Settings = None,
    calibration_size: Annotated[int | None, typer.Option(help="Images to use; by default up to 2,500.")] = None,
    image_size: own.ImageSize = None,
    model_options: own.ModelOptions = None,
    mean: own.Mean = None,
    std: own.Std = None,
    size: own.Size = None,
    crop: own.Crop = None,
    seed: own.Seed = 0,
    device: own.Device = None,
    trust_code: own.TrustCode = False,
    class_order: own.ClassOrder = None,
    plugin: PluginOption = None,
) -> None:
    """Remove a backdoor from your model.

    Uses a folder of clean images, and writes the repaired weights to a new file. Your weights are never changed.
    """
    from workers.guard import whole_model
    from workers.guard.weights_file import check_weights_path, write_weights
    from workers.repairs import REPAIRS

    if weights and output.resolve().is_relative_to(weights.resolve()):
        raise InputError(f"the weights in {weights} are never changed. Choose another --output")
    check_weights_path(output)
    own.load_plugins(plugin)
    options, method = own.key_values(settings), method or whole_model.DEFAULT_REPAIR
    REPAIRS.create(method, options)
    flags = {"image_size": image_size, "mean": mean, "std": std, "trust_code": trust_code or None}
    given = own.key_values(model_options, name=model, weights=weights, epochs=0, **flags)
    _, classifier, inputs, order = own.opened(given, images, device, class_order)
    options |= {"class_order": order, "calibration_size": calibration_size, "size": size, "crop": crop, "seed": seed}
    with own.working(shown=False):
        repaired = whole_model.repair(classifier, inputs, None, method, **options)
    write_weights(repaired.get_submodule("network"), output)
    own.say(f"Repaired with {method}. That does not prove a backdoor gone: test the weights on other images.")
    own.say(f"Weights: {output}")
