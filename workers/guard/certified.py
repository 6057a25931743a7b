"""A certified defence against adversarial patches on one model."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from workers.certified import CERTIFIERS
from workers.certified.base import Certifier
from workers.certified.footprint import Shape, footprint
from workers.errors import InputError
from workers.guard.borrowing import as_classifier, weights_stamp
from workers.guard.findings import Scanner, findings
from workers.guard.inputs import Framed, Pictures, as_inputs, frame_for
from workers.images import Images
from workers.models.classifier import evaluating
from workers.models.input_format import InputFormat

PatchIn = Literal["image", "input"]


class CertifiedGuard(Scanner):
    """Gives each image a label or an alert. It needs no calibration. `options` include `patch_size`.

    The patch is measured in pixels of each image as it is handed over, or with `patch_in="input"` at the model's input.
    """

    def __init__(
        self,
        model: nn.Module,
        input_format: InputFormat | None,
        defense: object,
        *,
        patch_in: PatchIn = "image",
        size: int | None = None,
        crop: float | None = None,
        precision: str | None = None,
        **options: Any,
    ) -> None:
        """Defend `model` with `defense`, which is a name or a registered class.

        `patch_in` is "image" or "input", and `options` are the defence's. `input_format`, `size`, `crop` and
        `precision` are as for `Guard.calibrate`.
        """
        self.certifier = CERTIFIERS.create(defense, options)
        if self.certifier.attack_steps:
            raise InputError("attack_steps evaluates a defence in a sweep, and has no meaning in a scan")
        if patch_in not in get_args(PatchIn):
            raise InputError(f"patch_in must be 'image' or 'input', not {patch_in!r}")
        self.model = as_classifier(model, input_format, precision)
        self.patch_in, self.size, self.crop = patch_in, size, crop
        self._checked_stamp = weights_stamp(self.model)
        # How large a patch is at the input is not known before its image is.
        self._certifier_for(self.certifier.patch_size if patch_in == "input" else 1)

    def input_patch_size(self, height: int, width: int) -> int:
        """The side of the square that is defended at the model's input, for an image of this `height` and `width`."""
        if self.patch_in == "input":
            return self.certifier.patch_size
        takes = self.model.input_format
        frame = frame_for([(height, width)], takes.shape, self.size, self.crop)
        return footprint(self.certifier.patch_size, (height, width), frame, takes)

    def stream(self, images: Pictures, *, certify: bool = False, batch_size: int | None = None) -> Iterator[pa.Table]:
        """Yield the findings for a few megabytes of `images` at a time, in passes of at most `batch_size`.

        An alerted image has no label. `certify` also tells whether any patch could have changed a label.
        """
        if (stamp := weights_stamp(self.model)) != self._checked_stamp:
            self.model.verified.clear()
            self._checked_stamp = stamp
        takes = self.model.input_format
        for chunk in as_inputs(images, takes=takes).framed_singly(takes.shape, self.size, self.crop):
            alike: dict[tuple[int, Shape], list[int]] = defaultdict(list)
            for place, image in enumerate(chunk):
                alike[self.input_patch_size(*image.shape), image.pixels.shape[1:]].append(place)
            tables = [
                self._decide([chunk[place] for place in places], side, certify, batch_size)
                for (side, _), places in alike.items()
            ]
            yield pa.concat_tables(tables).take(np.argsort(np.concatenate(list(alike.values()))))

    def _certifier_for(self, input_patch_size: int) -> Certifier:
        certifier = self.certifier.model_copy(update={"patch_size": input_patch_size})
        with evaluating(self.model):
            certifier.check_classifier(self.model)
        return certifier

    def _decide(self, group: list[Framed], side: int, certify: bool, batch_size: int | None) -> pa.Table:
        try:
            certifier = self._certifier_for(side)
        except InputError as error:
            if self.patch_in == "input":
                raise
            height, width = group[0].shape
            raise InputError(
                f"image {group[0].name} is {width}x{height} px, and a patch of {self.certifier.patch_size} px in it "
                f"reaches {side} px at the model's input: {error}"
            ) from error
        images = Images.of(torch.from_numpy(np.stack([image.pixels for image in group])), torch.zeros(len(group)))
        decided = certifier.scan(self.model, images, certify, batch_size)
        columns = {"alert": decided.alert} | ({} if decided.certified is None else {"certified": decided.certified})
        return findings([image.name for image in group], decided.label, None, columns, withheld=decided.alert)
