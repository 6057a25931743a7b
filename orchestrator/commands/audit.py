"""`audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.commands import own_model as own
from orchestrator.commands.common import PluginOption


def audit(
    images: own.CleanImages,
    model: own.ModelName = None,
    weights: own.Weights = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where the picture of the recovered trigger goes.")
    ] = Path("trigger.png"),
    method: Annotated[str | None, typer.Option("--audit", help="Any audit; see `patchsweep list audits`.")] = None,
    settings: own.Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")] = False,
    calibration_size: Annotated[int | None, typer.Option(help="Images to use; by default up to 1,000.")] = None,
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
    """Test whether your model has a backdoor.

    Reports the verdict and the most suspect target class. The exit status is 0 either way.
    """
    from workers.audits import AUDITS
    from workers.guard import whole_model

    whole_model.check_picture_path(output)
    own.load_plugins(plugin)
    options, method = own.key_values(settings), method or whole_model.DEFAULT_AUDIT
    AUDITS.create(method, options)
    flags = {"image_size": image_size, "mean": mean, "std": std, "trust_code": trust_code or None}
    given = own.key_values(model_options, name=model, weights=weights, epochs=0, **flags)
    _, classifier, inputs, order = own.opened(given, images, device, class_order)
    options |= {"class_order": order, "calibration_size": calibration_size, "size": size, "crop": crop, "seed": seed}
    with own.working(shown=False):
        found = whole_model.audit(classifier, inputs, None, method, **options)
    name, statistics = found.name_of(found.suspect_class), found.statistics.tolist()
    if as_json:
        verdict = {
            "audit": method,
            "flagged": found.flagged,
            "score": found.score,
            "suspect_class": found.suspect_class,
        }
        typer.echo(json.dumps(verdict | {"class": name, "statistics": statistics}))
    elif found.flagged:
        typer.echo(f"Flagged: {method} finds a backdoor towards class {name}, with a score of {found.score:.3g}.")
    else:
        typer.echo(f"Not flagged: the most suspect class, {name}, has a score of {found.score:.3g} under {method}.")
        own.say("That does not prove the model clean: audits miss many kinds of trigger.")
    if found.trigger is not None:
        found.save_trigger(output)
        own.say(f"What was recovered for class {name}: {output}")
