"""`calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands import own_model as own
from orchestrator.commands.common import PluginOption
from workers.errors import InputError


def calibrate(
    images: own.CleanImages,
    model: own.ModelName = None,
    weights: own.Weights = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the guard goes.")] = Path("guard.safetensors"),
    defense: Annotated[str, typer.Option(help="Any backdoor detector.")] = "fused",
    fpr: Annotated[float | None, typer.Option(help="The share of clean images that may be flagged.")] = None,
    settings: own.Settings = None,
    calibration_size: Annotated[int | None, typer.Option(help="Images to use; by default up to 1,000.")] = None,
    image_size: own.ImageSize = None,
    model_options: own.ModelOptions = None,
    mean: own.Mean = None,
    std: own.Std = None,
    size: own.Size = None,
    crop: own.Crop = None,
    seed: own.Seed = 0,
    device: own.Device = None,
    batch_size: own.BatchSize = None,
    trust_code: own.TrustCode = False,
    class_order: own.ClassOrder = None,
    plugin: PluginOption = None,
) -> None:
    """Calibrate a backdoor detector for your model.

    Uses a folder of clean images, and writes a guard file with which `scan` flags triggered inputs.
    """
    from workers.defenses import DETECTORS
    from workers.guard.guard import Guard
    from workers.guard.guard_file import check_guard_path

    if weights and weights.exists() and output.exists() and output.samefile(weights):
        raise InputError(f"the guard would overwrite the weights in {weights}. Choose another --output")
    check_guard_path(output)
    own.load_plugins(plugin)
    options = own.key_values(settings, fpr=fpr)
    DETECTORS.create(defense, options)
    flags = {"image_size": image_size, "mean": mean, "std": std, "trust_code": trust_code or None}
    given = own.key_values(model_options, name=model, weights=weights, epochs=0, **flags)
    named, classifier, inputs, options["class_order"] = own.opened(given, images, device, class_order)
    with own.working() as bars:
        bars.add_task("calibrating", total=None)
        options |= {"calibration_size": calibration_size, "size": size, "crop": crop, "batch_size": batch_size}
        guard = Guard.calibrate(classifier, inputs, None, defense, seed=seed, **options)
    rebuild = named.model_dump(mode="json", exclude={"weights", "trust_code"}, exclude_none=True)
    guard.settings = guard.settings.model_copy(update={"model_options": rebuild})
    guard.save(output)
    accuracy = guard.settings.accuracy
    labels = "no labels were used" if accuracy is None else f"the model labels {accuracy:.1%} as their folders do"
    own.say(f"Calibrated {defense} on {guard.settings.calibration_size:,} images; {labels}.")
    own.say(", ".join(f"{name} {value}" for name, value in guard.describe().items()))
    own.say(f"Guard: {output}")
