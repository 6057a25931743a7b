"""A backdoor detector calibrated to one model."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch import Tensor, nn

from workers.datasets.listing import printable
from workers.defenses import DETECTORS
from workers.errors import InputError
from workers.guard.borrowing import as_classifier, weights_digest, weights_stamp
from workers.guard.calibration import Calibration, draw_clean_images
from workers.guard.clean_images import clean_inputs, labelled_as_outputs
from workers.guard.early_stopping import gather_until_settled
from workers.guard.findings import Scanner, findings
from workers.guard.guard_file import Settings, method_of, read_guard, write_guard
from workers.guard.inputs import Pictures, as_inputs
from workers.guard.labelling import Labels
from workers.images import Images
from workers.inference import gather
from workers.models.classifier import Classifier, evaluating
from workers.models.input_format import InputFormat
from workers.plugins.rehearsal import check_on


class Guard(Scanner):
    """Flags the inputs of one model that carry a backdoor trigger. Make it with `calibrate` or `load`."""

    def __init__(self, model: Classifier, settings: Settings, calibration: Calibration) -> None:
        """Join a `model` with the `settings` and the `calibration` that were made for it."""
        self.model, self.settings, self.calibration = model, settings, calibration
        self.detector = DETECTORS.create(settings.detector, settings.options)
        self._checked_stamp: object = None

    @classmethod
    def calibrate(
        cls,
        model: nn.Module,
        clean: Pictures,
        input_format: InputFormat | None = None,
        detector: object = "fused",
        *,
        labels: Labels = None,
        class_order: Sequence[str] | None = None,
        calibration_size: int | None = None,
        size: int | None = None,
        crop: float | None = None,
        precision: str | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        **options: Any,
    ) -> "Guard":
        """Learn from clean images that the model was not trained on.

        Args:
            model: The classifier, which is left as it is.
            clean: A folder, a tensor, an array, a list of images or a torch `Dataset`.
            input_format: The size and normalisation that the model takes, unless it says so itself.
            detector: A detector's name, or a registered class or function.
            labels: The images' classes, unless folders, a table or the data set itself give them.
            class_order: The names of the model's outputs, in their order.
            calibration_size: How many images to draw; by default up to 1,000, or what `fpr` needs.
            size: The side to which images are first resized, as the model's data were stored.
            crop: The central share of each image to keep, such as 0.875.
            precision: "float32", "bfloat16" or "auto".
            seed: It fixes the images that are drawn, and the random trials.
            batch_size: The most images in a forward pass; by default what suits the device.
            options: The detector's, such as `fpr`.
        """
        chosen = DETECTORS.create(detector, options)
        classifier = as_classifier(model, input_format, precision)
        inputs = clean_inputs(clean, labels, classifier, class_order)
        frame = inputs.frame(classifier.input_format.shape, size, crop)
        images = draw_clean_images(inputs, frame, chosen, calibration_size, seed)
        inputs, images, accuracy = labelled_as_outputs(classifier, inputs, images, batch_size)
        with evaluating(classifier):
            check_on(chosen, classifier, images)
            calibration = Calibration.learn(classifier, images, chosen, seed, batch_size)
        settings = Settings(
            detector=DETECTORS.name_of(detector),
            options=chosen.model_dump(mode="json"),
            method=method_of(chosen),
            seed=seed,
            weights_digest=weights_digest(classifier),
            input_format=classifier.input_format,
            precision=classifier.precision,
            frame=frame,
            calibration_size=len(images),
            accuracy=accuracy,
            classes=inputs.classes and tuple(map(printable, inputs.classes)),
        )
        guard = cls(classifier, settings, calibration)
        guard._warn_if_unable()
        return guard

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: nn.Module) -> "Guard":
        """The guard at `path`, for the `model` that it was calibrated on. Other weights are refused.

        A guard of an earlier release is migrated.
        """
        settings, groups = read_guard(Path(path))
        outdated = InputError(f"{path} was made by another version of {settings.detector}. Calibrate again")
        DETECTORS.name_of(settings.detector)
        try:
            chosen = DETECTORS.create(settings.detector, settings.options)
        except InputError as error:
            raise outdated from error
        if json.loads(method_of(chosen)) != json.loads(settings.method):
            raise outdated
        classifier = as_classifier(model, settings.input_format, settings.precision)
        guard = cls(classifier, settings, Calibration.from_groups(groups, chosen))
        guard._check_weights()
        guard._warn_if_unable(". Calibrating again with the default options may help")
        return guard

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to `path`. An existing file is replaced only if it is a guard."""
        write_guard(Path(path), self.settings, self.calibration.groups())

    def describe(self) -> dict[str, float | bool]:
        """The thresholds that were chosen, as in detection.parquet."""
        return self.detector.describe(self.calibration.learnt)

    def stream(
        self, images: Pictures, *, verdicts_only: bool = False, batch_size: int | None = None
    ) -> Iterator[pa.Table]:
        """Yield the findings for a few megabytes of `images` at a time, in passes of at most `batch_size`.

        With `verdicts_only`, an image's trials stop once its flag is settled, and it gets no score or p-value.
        """
        self._check_weights()
        for names, chunk in as_inputs(images, takes=self.model.input_format).chunks(self.settings.frame):
            labels, columns = self._judge(chunk, verdicts_only, batch_size)
            yield findings(names, labels, self.settings.classes, columns)

    def _judge(self, images: Images, verdicts_only: bool, batch_size: int | None) -> tuple[Tensor, dict[str, Tensor]]:
        known, seed = self.calibration, self.settings.seed
        with evaluating(self.model):
            if verdicts_only:
                evidence = gather_until_settled(
                    self.model, images, self.detector, known.learnt, known.filler, seed, known.fitted, batch_size
                )
            else:
                evidence = gather(self.model, images, self.detector.needs(), seed, known.fitted, batch_size)
        verdicts = self.detector.judge(evidence, known.learnt)
        graded = {} if verdicts_only else {"score": verdicts.score.double(), "p_value": known.p_values(verdicts)}
        return evidence["plain"]["label"][:, 0], graded | {"flagged": verdicts.flagged}

    def _warn_if_unable(self, advice: str = "") -> None:
        if unable := [name for name, value in self.describe().items() if name.endswith("can_fire") and not value]:
            warnings.warn(
                f"{unable[0]} is false: clean images leave that threshold no room to flag{advice}", stacklevel=3
            )

    def _check_weights(self) -> None:
        stamp = weights_stamp(self.model)
        if stamp != self._checked_stamp and weights_digest(self.model) != self.settings.weights_digest:
            raise InputError("the guard was calibrated on other weights than this model has. Calibrate again")
        self._checked_stamp = stamp
