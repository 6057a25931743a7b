"""Repair or audit a user's own model."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import nn

from workers.audits.base import AUDITS, Finding
from workers.datasets.listing import printable
from workers.datasets.subsets import MOST_DEFAULT_CALIBRATION
from workers.defenses.model_level import Defender
from workers.errors import InputError
from workers.guard.borrowing import as_classifier
from workers.guard.clean_images import check_size, clean_inputs, drawn, labelled_as_outputs
from workers.guard.inputs import Pictures
from workers.guard.labelling import Labels
from workers.guard.output import check_replaceable, replacing
from workers.guard.progress import progress_of
from workers.images import Images
from workers.inference import accuracy
from workers.models.classifier import Classifier
from workers.models.input_format import InputFormat
from workers.repairs.base import REPAIRS

DEFAULT_REPAIR, DEFAULT_AUDIT = "fused", "neural_cleanse"
LEAST_IMAGES, MOST_REPAIR_IMAGES = 10, 2500
DOUBTFUL_LOSS = 0.1
MARK = "patchsweep_audit"


def _clean_images(
    model: Classifier,
    images: Pictures,
    labels: Labels,
    order: Sequence[str] | None,
    count: int | None,
    most: int,
    size: int | None,
    crop: float | None,
    seed: int,
) -> tuple[Images, tuple[str, ...] | None]:
    check_size(inputs := clean_inputs(images, labels, model, order), count)
    if (count := count or min(len(inputs.split), most)) < LEAST_IMAGES:
        raise InputError(f"it needs at least {LEAST_IMAGES} clean images, and there are {count}")
    chosen = drawn(inputs, inputs.frame(model.input_format.shape, size, crop), count, seed)
    inputs, chosen, _ = labelled_as_outputs(model, inputs, chosen)
    return chosen, inputs.classes


def _as_it_came(new: nn.Module, old: nn.Module) -> None:
    for copied, module in zip(new.modules(), old.modules(), strict=True):
        copied.training = module.training
    for weight, original in zip(new.parameters(), old.parameters(), strict=True):
        weight.requires_grad_(original.requires_grad).grad = None


def repair(
    model: nn.Module,
    images: Pictures,
    input_format: InputFormat | None = None,
    repair: object = DEFAULT_REPAIR,
    *,
    labels: Labels = None,
    class_order: Sequence[str] | None = None,
    calibration_size: int | None = None,
    size: int | None = None,
    crop: float | None = None,
    precision: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> nn.Module:
    """A repaired copy of `model`, which stays as it is. Nothing proves that a backdoor is gone.

    `input_format`, `labels`, `class_order`, `size`, `crop`, `precision` and `seed` are as for `Guard.calibrate`.

    Args:
        images: Clean images.
        repair: A repair's name, or a registered class.
        calibration_size: How many of the images to draw; by default up to 2,500.
        progress: Whether to show it on standard error.
        options: The repair's, such as `epochs`.
    """
    chosen, classifier = REPAIRS.create(repair, options), as_classifier(model, input_format, precision)
    drawing = calibration_size, MOST_REPAIR_IMAGES, size, crop, seed
    clean, _ = _clean_images(classifier, images, labels, class_order, *drawing)
    with progress_of("repairing", progress) as report:
        defender = Defender(clean, seed, report)
        if chosen.learns():
            defender = replace(defender.during(0.5, 1), learnt=chosen.learnt(classifier, defender.during(0, 0.5)))
        repaired = chosen.repaired(classifier, defender)
    if not all(weight.isfinite().all() for weight in repaired.parameters()):
        raise InputError("the repair diverged. Lower its `lr`")
    if (before := accuracy(classifier, clean)) - (after := accuracy(repaired, clean)) > DOUBTFUL_LOSS:
        warnings.warn(
            f"accuracy on the clean images fell from {before:.0%} to {after:.0%}. Try gentler options", stacklevel=2
        )
    _as_it_came(repaired.network, classifier.network)
    return repaired if isinstance(model, Classifier) else repaired.network


def check_picture_path(path: Path) -> None:
    def is_ours(path: Path) -> bool:
        try:
            with Image.open(path) as picture:
                return MARK in picture.info
        except Image.UnidentifiedImageError:
            return False

    if path.suffix.lower() != ".png":
        raise InputError(f"the picture {path} must end in .png")
    check_replaceable(path, "an audit's picture", is_ours)


@dataclass(frozen=True)
class AuditResult(Finding):
    """What `audit` returns: a `Finding`, with the names of the model's `classes`."""

    classes: tuple[str, ...] | None = None
    """The names of the model's outputs, if the images had any."""

    def name_of(self, label: int) -> str:
        """The name of the class `label`, or its number if the images had no names."""
        return printable(self.classes[label]) if self.classes else str(label)

    def save_trigger(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG file at the model's input size to `path`. It replaces only one that an audit wrote."""
        if self.trigger is None:
            raise InputError("this audit recovers no trigger")
        check_picture_path(Path(path))
        (marks := PngInfo()).add_text(MARK, str(self.suspect_class))
        with replacing(Path(path)) as file:
            Image.fromarray((255 * self.trigger).round().byte().permute(1, 2, 0).numpy()).save(
                file, "PNG", pnginfo=marks
            )


def audit(
    model: nn.Module,
    images: Pictures,
    input_format: InputFormat | None = None,
    audit: object = DEFAULT_AUDIT,
    *,
    labels: Labels = None,
    class_order: Sequence[str] | None = None,
    calibration_size: int | None = None,
    size: int | None = None,
    crop: float | None = None,
    precision: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> AuditResult:
    """Whether `model` seems to have a backdoor, and towards which class.

    `audit` is an audit's name or a registered class, and `options` are its own. `images`, `input_format`, `labels`,
    `class_order`, `calibration_size`, `size`, `crop`, `precision`, `seed` and `progress` are as for `repair`.
    """
    chosen, classifier = AUDITS.create(audit, options), as_classifier(model, input_format, precision)
    chosen.check_classes(classifier.class_count())
    drawing = calibration_size, MOST_DEFAULT_CALIBRATION, size, crop, seed
    clean, classes = _clean_images(classifier, images, labels, class_order, *drawing)
    with progress_of("auditing", progress) as report:
        return AuditResult(
            **vars(chosen.judge(chosen.learnt(classifier, Defender(clean, seed, report)))), classes=classes
        )
