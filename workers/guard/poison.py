"""Find the poisoned images of a training set, with a model that was trained on it."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch
from torch import nn

from workers.cleansers import CLEANSERS
from workers.cleansers.base import BudgetedCleanser, Cleanser, CleansingError, TrainingCleanser, check_remainder
from workers.datasets.pictures import Frame
from workers.datasets.subsets import stratified_order, take
from workers.defenses.twin import SAMPLE_SIZE
from workers.errors import InputError
from workers.guard.borrowing import as_classifier
from workers.guard.clean_images import clean_inputs, drawn, labelled_as_outputs
from workers.guard.findings import findings
from workers.guard.inputs import Inputs, Pictures, as_inputs, labelled_by_folder, training_folder
from workers.guard.labelling import Labels, carried_labels, in_order, order_shown, with_labels
from workers.images import Images
from workers.inference import PLAIN, Fitted, Probe, Record, all_probes, gather, join
from workers.metrics import share
from workers.models.classifier import Classifier, evaluating
from workers.models.input_format import InputFormat

IMAGES_TO_TELL_THE_ORDER = 15
LEAST_FIT = 0.8
DOUBTS_SHOWN = 5
MOST_TRUSTED = 10_000


def training_inputs(images: Pictures) -> Inputs:
    """Labelled by class folders. Of a whole data set, the training folder."""
    inputs = as_inputs(images, "train")
    train = training_folder(inputs)
    inputs = labelled_by_folder(as_inputs(train) if train else inputs)
    if len(set(inputs.split.labels)) < 2:
        raise InputError(
            "a training set needs labels: a folder with every image inside one of 2 or more class folders, "
            "a CSV file of labels, or an array of them"
        )
    return inputs


def in_model_order(model: Classifier, inputs: Inputs, frame: Frame, batch_size: int | None) -> Inputs:
    """By a few images of each class, before any pass is spent on labels that the model numbers otherwise."""
    class_count = model.class_count()
    some = take(inputs.split, stratified_order(inputs.split, 0)[: IMAGES_TO_TELL_THE_ORDER * class_count])
    with evaluating(model):
        chunks = replace(inputs, split=some).chunks(frame)
        plain = join(
            [gather(model, images, {"plain": PLAIN}, 0, batch_size=batch_size)["plain"] for _, images in chunks], 0
        )
    return order_shown(plain["label"][:, 0], torch.tensor(some.labels), inputs, class_count)[0]


def cleanser_for_users(given: object, options: Mapping[str, object], has_trusted: bool) -> Cleanser:
    chosen, name = CLEANSERS.create(given, options), CLEANSERS.name_of(given)
    if isinstance(chosen, BudgetedCleanser) and chosen.oracle:
        raise InputError("only a sweep knows the true poison rate that `oracle` asks for. Give `expected_rate`")
    if chosen.needs_trusted != has_trusted:
        raise InputError(f"{name} {'needs' if chosen.needs_trusted else 'takes no'} trusted images")
    return chosen


def trusted_record(
    model: Classifier, images: Pictures, labels: Labels, classes: Sequence[str] | None, frame: Frame, seed: int
) -> Record:
    inputs = clean_inputs(images, labels, model, classes)
    chosen = labelled_as_outputs(model, inputs, drawn(inputs, frame, min(len(inputs.split), MOST_TRUSTED), seed))[1]
    with evaluating(model):
        return gather(model, chosen, {"plain": PLAIN}, seed)["plain"] | {"truth": chosen.labels}


def fitted_probes(
    model: Classifier, inputs: Inputs, frame: Frame, cleanser: Cleanser, seed: int
) -> dict[Probe, Fitted]:
    """For the probes that learn from a sample of the training set itself."""
    probes = [probe for probe in dict.fromkeys(all_probes(cleanser.needs())) if probe.fits_to_own_images]
    with evaluating(model):
        return {probe: probe.fit(model, drawn(inputs, frame, SAMPLE_SIZE, seed), seed) for probe in probes}


def judge_training_set(
    model: Classifier,
    chunks: Iterable[tuple[list[str], Images]],
    classes: tuple[str, ...] | None,
    cleanser: Cleanser,
    seed: int = 0,
    batch_size: int | None = None,
    trusted: Record | None = None,
    fitted: Mapping[Probe, Fitted] | None = None,
) -> pa.Table:
    """Holds the records of all images, which the cleanser compares, and the pixels of one chunk."""
    names, label_chunks, parts = [], [], []
    for chunk_names, images in chunks:
        with evaluating(model):
            parts.append(gather(model, images, cleanser.needs(), seed, fitted, batch_size))
        names += chunk_names
        label_chunks.append(images.labels)
    evidence = {name: join([part.pop(name) for part in parts], dim=0) for name in cleanser.needs()}
    labels = torch.cat(label_chunks)
    if not evidence["plain"]["margin"].isfinite().all():
        raise InputError("the model gives NaN or infinite logits for training images")
    suspects = cleanser.suspects(evidence | ({"trusted": trusted} if trusted else {}), labels)
    known = classes or tuple(map(str, range(int(labels.max()) + 1)))
    doubts = [f"class {known[label]} {why}" for label, why in list(suspects.doubts.items())[:DOUBTS_SHOWN]]
    if (fit := share(evidence["plain"]["label"][:, 0] == labels) or 0.0) < LEAST_FIT and not isinstance(
        cleanser, TrainingCleanser
    ):
        doubts.append(f"the model fits only {fit:.0%} of the set, so its features may not show the poison")
    if doubts:
        warnings.warn(f"this is no all-clear: {'; '.join(doubts)}. Look at the highest scores", stacklevel=3)
    try:
        check_remainder(suspects.removed, labels, known)
    except CleansingError as error:
        warnings.warn(f"do not remove these suspects unseen: {error}", stacklevel=3)
    applying = {reason: (applies & suspects.removed).tolist() for reason, applies in suspects.reasons.items()}
    reasons = ["; ".join(reason for reason, rows in applying.items() if rows[row]) for row in range(len(names))]
    table = findings(names, labels, classes, {"score": suspects.score.double(), "suspect": suspects.removed})
    return table.append_column("reasons", pa.array(reasons, pa.string()))


def find_poison(
    model: nn.Module,
    images: Pictures,
    input_format: InputFormat | None = None,
    cleanser: object = "fused",
    *,
    labels: Labels = None,
    trusted: Pictures = None,
    trusted_labels: Labels = None,
    class_order: Sequence[str] | None = None,
    size: int | None = None,
    crop: float | None = None,
    precision: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    **options: Any,
) -> pa.Table:
    """One row for each training image, saying whether it is a `suspect` and for what `reasons`. Changes no file.

    `input_format`, `labels`, `class_order`, `size`, `crop`, `precision`, `seed` and `batch_size` are as for
    `Guard.calibrate`.

    Args:
        model: A classifier that was trained on these images.
        images: The training set, with its labels.
        cleanser: A cleanser's name, or a registered class.
        trusted: Clean images, for a cleanser that needs some.
        trusted_labels: Their classes, unless they carry them.
        options: The cleanser's.
    """
    chosen = cleanser_for_users(cleanser, options, trusted is not None)
    if isinstance(chosen, TrainingCleanser):
        raise InputError("this cleanser trains a model of its own. Use `patchsweep clean` with --epochs, or a spec")
    classifier = as_classifier(model, input_format, precision)
    class_count, takes = classifier.class_count(), classifier.input_format
    inputs = as_inputs(images, "train" if labels is None else None, takes)
    if labels is not None or (labels := carried_labels(inputs)) is not None:
        inputs = with_labels(inputs, labels, class_count, class_order)
    else:
        inputs = in_order(training_inputs(inputs), class_order, class_count)
    if inputs.classes and len(inputs.classes) != class_count:
        raise InputError(f"the model has {class_count} classes, and the training folder has {len(inputs.classes)}")
    frame = inputs.frame(takes.shape, size, crop)
    inputs = in_model_order(classifier, inputs, frame, batch_size)
    known = (
        None if trusted is None else trusted_record(classifier, trusted, trusted_labels, inputs.classes, frame, seed)
    )
    fitted = fitted_probes(classifier, inputs, frame, chosen, seed)
    return judge_training_set(classifier, inputs.chunks(frame), inputs.classes, chosen, seed, batch_size, known, fitted)
