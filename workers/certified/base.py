"""What every certified defence provides."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from workers.certified.attack import PatchAttack
from workers.defenses.base import Defense
from workers.errors import InputError
from workers.images import Images
from workers.inference import PLAIN, Batch, Evidence, Need, Probe, Record, default_batch_size, gather
from workers.models.classifier import Classifier, evaluating
from workers.models.independence import check_layers, verify_on_images
from workers.models.options import Model
from workers.options import Count, DatasetInfo, Plot
from workers.registry import Registry


@dataclass(frozen=True)
class Decisions:
    """Each image's `label`, whether it raised an `alert`, and whether it is `certified`."""

    label: Tensor
    alert: Tensor
    """Where this is true, the defence withholds the label."""
    certified: Tensor | None = None
    """Whether no patch added to the image can make the defence give any other label. Needs no true label."""


class Certifier(Defense):
    """Gives a label or an alert, and proves for some images that no square patch can bring about another label."""

    patch_size: Annotated[Count, Plot("Patch side (pixels)", usual=32)]
    """Side of the largest patch defended against, in pixels at the model's input."""
    attack_steps: Annotated[Count, Field(le=100_000)] | None = None
    """Also attack every test image with a patch, by this many steps of PGD at each location."""
    attack_locations: Annotated[Count, Field(le=10_000)] | None = Field(
        default_factory=lambda options: 4 if options["attack_steps"] else None
    )
    """Locations that the attack tries in each image; 4 by default."""

    @model_validator(mode="after")
    def _check_attack(self) -> Self:
        if (self.attack_steps is None) != (self.attack_locations is None):
            raise ValueError("attack_locations and attack_steps go together")
        return self

    @abstractmethod
    def analyses(self) -> dict[str, Need]:
        """The records that `judge` reads, besides the plain pass."""

    @abstractmethod
    def judge(self, evidence: Evidence) -> Decisions:
        """Decisions with certificates, by arithmetic on the records in `evidence`."""

    @abstractmethod
    def defend(self, batch: Batch, pixels: Tensor) -> Decisions:
        """The labels and alerts of `judge` for the batch's pixels, patched or not, by as few passes as settle them."""

    @abstractmethod
    def adaptive_attack(self, steps: int) -> PatchAttack:
        """The patch attack that knows this defence, with so many `steps`."""

    @abstractmethod
    def usual_passes(self, shape: tuple[int, int]) -> int:
        """The forward passes that `defend` spends on a certified image, at an input of this `shape`."""

    def attack_alerts(self, record: Record) -> Tensor:
        """Which trials of the adaptive attack's record raise an alert."""
        return torch.zeros_like(record["label"], dtype=torch.bool)

    def probes(self) -> dict[str, Need]:
        if self.attack_steps is None or self.attack_locations is None:
            return self.analyses()
        undefended = PatchAttack(patch_size=self.patch_size, steps=self.attack_steps)
        return self.analyses() | {
            "undefended_attack": Need(undefended, self.attack_locations),
            "adaptive_attack": Need(self.adaptive_attack(self.attack_steps), self.attack_locations),
        }

    def check(self, model: Model, info: DatasetInfo) -> None:
        self.check_size(min(model.shape))

    def check_size(self, image_size: int) -> None:
        """Refuse a patch that would fill an input of `image_size`."""
        if self.patch_size >= image_size:
            raise InputError(f"patch_size {self.patch_size} must be below the model's {image_size} px input")

    def check_classifier(self, model: Classifier) -> None:
        """As `check`, for a model that has been built, perhaps by the user."""
        check_layers(model.network)
        self.check_size(min(model.input_format.shape))

    def scan(
        self, model: Classifier, images: Images, certify: bool = False, batch_size: int | None = None
    ) -> Decisions:
        """Have `model` decide on unlabelled `images`, `batch_size` at a time. With `certify`, add certificates."""
        with evaluating(model):  # Dropout, or statistics of the batch, would void a certificate.
            self.check_classifier(model)
            verify_on_images(model, images, batch_size or default_batch_size(model))
            needs = {"plain": PLAIN, **self.analyses()} if certify else {"defended": Need(_Defended(certifier=self), 1)}
            evidence = gather(model, images, needs, seed=0, batch_size=batch_size)
        if certify:
            return self.judge(evidence)
        return Decisions(evidence["defended"]["label"][:, 0], evidence["defended"]["alert"][:, 0])


class _Defended(Probe):
    certifier: Certifier

    def needs(self) -> dict[str, Need]:
        return {}

    def observe(self, batch: Batch, trials: range) -> Record:
        decisions = self.certifier.defend(batch, batch.pixels)
        return {"label": decisions.label[:, None], "alert": decisions.alert[:, None]}


class ConsensusDetector(Certifier):
    """Alerts when a confident masked prediction differs from the unmasked one.

    Some mask hides the whole patch, and gives the same prediction as on the clean image. If every masked prediction of
    the clean image is y with confidence above tau, a patched image therefore gets y or an alert.
    """

    tau: Annotated[float, Field(ge=0, lt=1), Plot("Confidence threshold τ")] = 0.5
    """A masked prediction counts only when its confidence is above this."""

    def decide(self, label: Tensor, dissent: Tensor, support: Tensor | None = None) -> Decisions:
        """Decide from the unmasked `label` and two confidences of the masked predictions.

        `dissent` is the highest in another label, and `support` the lowest in this one.
        """
        certified = None if support is None else support.double() > self.tau
        return Decisions(label.long(), dissent.double() > self.tau, certified)

    def attack_alerts(self, record: Record) -> Tensor:
        return self.decide(record["label"], record["dissent"]).alert


CERTIFIERS = Registry("certified defence", "defenses", Certifier)
