"""A certified defence against adversarial patches on one model."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from torch import nn

from workers.certified import CERTIFIERS
from workers.errors import InputError
from workers.guard.borrowing import as_classifier
from workers.guard.choices import choose
from workers.guard.findings import Scanner, findings
from workers.guard.inputs import Pictures, as_inputs
from workers.models.catalogue import InputFormat
from workers.models.classifier import evaluating


class CertifiedGuard(Scanner):
    """Gives each image a label or an alert. It needs no calibration. `options` include `patch_size`."""

    def __init__(
        self,
        model: nn.Module,
        input_format: InputFormat | None,
        defense: str,
        *,
        size: int | None = None,
        crop: float | None = None,
        precision: str | None = None,
        **options: Any,
    ) -> None:
        self.certifier = choose(CERTIFIERS, "certified defence", defense, options)
        if self.certifier.attack_steps:
            raise InputError("attack_steps evaluates a defence in a sweep, and has no meaning in a scan")
        self.model, self.size, self.crop = as_classifier(model, input_format, precision), size, crop
        with evaluating(self.model):
            self.certifier.check_classifier(self.model)

    def stream(self, images: Pictures, *, certify: bool = False, batch_size: int | None = None) -> Iterator[pa.Table]:
        """An alerted image has no label. `certify` also tells whether any patch could have changed a label."""
        inputs = as_inputs(images)
        for names, chunk in inputs.chunks(inputs.frame(self.model.input_format.size, self.size, self.crop)):
            decided = self.certifier.scan(self.model, chunk, certify, batch_size)
            columns = {"alert": decided.alert} | ({} if decided.certified is None else {"certified": decided.certified})
            yield findings(names, decided.label, None, columns, withheld=decided.alert)
