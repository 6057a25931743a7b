"""`clean`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.commands import own_model as own
from orchestrator.commands.common import PluginOption
from workers.errors import InputError

if TYPE_CHECKING:
    from workers.images import Images


def clean(
    folder: Annotated[Path, typer.Argument(help="A training set with one subfolder for each class.")],
    model: own.ModelName = None,
    weights: own.Weights = None,
    output: own.Table = None,
    everything: Annotated[bool, typer.Option("--all", help="List every file, suspect or not.")] = False,
    cleanser: Annotated[str, typer.Option(help="Any cleanser.")] = "fused",
    settings: own.Settings = None,
    trusted: Annotated[Path | None, typer.Option(help="Clean images, for a cleanser that needs some.")] = None,
    epochs: Annotated[
        int | None, typer.Option(min=0, help="Train on the folder first; by default only without --weights.")
    ] = None,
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
    """List the training files that may be poisoned.

    Gives the reasons for each file, and never changes the folder. --weights must be those of a model that was
    trained on this folder. Without them, a model is trained first.
    """
    from workers.cleansers.base import TrainingCleanser
    from workers.guard.labelling import in_order
    from workers.guard.named_models import choose_device, load_model, stated_order, train
    from workers.guard.poison import (
        cleanser_for_users,
        fitted_probes,
        in_model_order,
        judge_training_set,
        training_inputs,
        trusted_record,
    )
    from workers.objectives import objective_of

    own.check_output(output)
    if output and output.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{output} lies in the training folder, which is never changed. Choose another --output")
    own.load_plugins(plugin)
    chosen, inputs = cleanser_for_users(cleanser, own.key_values(settings), bool(trusted)), training_inputs(folder)
    flags = {"image_size": image_size, "mean": mean, "std": std, "trust_code": trust_code or None}
    given = own.key_values(model_options, name=model, weights=weights, epochs=epochs, **flags)
    named = own.model_options(({"epochs": 0} if "weights" in given else {}) | given, inputs)
    if not (named.weights or named.epochs):
        raise InputError("poison shows only in a model that was trained on it: give --weights, or --epochs above 0")
    objective = objective_of(named)
    if isinstance(chosen, TrainingCleanser):
        if not named.epochs:
            raise InputError(f"{cleanser} trains a model of its own: give --epochs above 0")
        objective = chosen.objective(objective_of(named := chosen.recipes(named)[0]))
    if order := own.names_in(class_order) or stated_order(named, inputs.classes):
        inputs = in_order(inputs, order, len(order))
    frame, classifier = (
        inputs.frame(named.shape, size, crop),
        load_model(named, choose_device(device), inputs.classes, seed),
    )

    def chunks(purpose: str) -> Iterator[tuple[list[str], "Images"]]:
        task = bars.add_task(purpose, total=len(inputs.split))
        for names, images in inputs.chunks(frame):
            yield names, images
            bars.advance(task, len(images))

    if named.epochs:
        own.say(f"Training {named.name} on {len(inputs.split):,} images; epochs: {named.epochs}.")
    with own.working() as bars:
        if named.epochs:
            decoded, training = (images for _, images in chunks("decoding")), bars.add_task("training", total=None)
            train(
                classifier,
                named,
                objective,
                decoded,
                seed,
                lambda at, of: bars.update(training, completed=at, total=of),
            )
        else:
            inputs = in_model_order(classifier, inputs, frame, batch_size)
        known = trusted_record(classifier, trusted, None, inputs.classes, frame, seed) if trusted else None
        learnt = known, fitted_probes(classifier, inputs, frame, chosen, seed)
        found = judge_training_set(classifier, chunks("judging"), inputs.classes, chosen, seed, batch_size, *learnt)
    found = found.sort_by([("suspect", "descending"), ("score", "descending")])
    suspects = found.filter(found["suspect"])
    own.emit([found if everything else suspects], output)
    own.say(f"{len(suspects):,} of {len(found):,} files are suspect.")
    if not len(suspects):
        own.say("That does not prove the folder clean. --all ranks every file by its score.")
