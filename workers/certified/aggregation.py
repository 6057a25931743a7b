"""Defences that recover the label by adding up local evidence, of which a patch controls only one window."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from workers.certified.attack import Objective, PatchAttack
from workers.certified.base import Certifier, Decisions
from workers.certified.cells import BandCells, Cells, FieldCells, check_small_field
from workers.errors import InputError
from workers.inference import Batch, Evidence, Need, Probe, Record
from workers.models.classifier import ROUNDING, Classifier
from workers.models.options import Model
from workers.options import DatasetInfo

LARGEST = 1e30
"""Stands for an infinite logit, so that a cell that is multiplied by 0 adds nothing."""


def outside(evidence: Tensor, inside: Tensor) -> Tensor:
    """The sums outside each window, from (..., cells) to (..., windows). Nothing is subtracted."""
    return evidence @ (~inside).to(evidence.dtype).T


def of_class(values: Tensor, label: Tensor) -> Tensor:
    """From (images, classes, n) to (images, 1, n)."""
    return values.take_along_dim(label[:, None, None], 1)


def log_odds_of_each(logits: Tensor) -> Tensor:
    """Of each class against all the others, which lie along the second axis."""
    frame = torch.full_like(logits[:, :1], -LARGEST)
    before = torch.cat([frame, logits[:, :-1]], 1).logcumsumexp(1)
    after = torch.cat([frame, logits[:, 1:].flip(1)], 1).logcumsumexp(1).flip(1)
    return logits - torch.logaddexp(before, after)


class Aggregator(Certifier):
    """The label is the class of highest total evidence, and the lowest class among equals. It never alerts."""

    evidence_range: ClassVar[float] = 1
    """The most that one cell's evidence for one class can exceed its evidence for another."""

    def bands(self) -> tuple[int, int] | None:
        """The width and the stride of the bands that the model sees. None is for a small-field model."""
        return None

    @abstractmethod
    def evidence(self, signal: Tensor) -> Tensor:
        """A function that never falls, of a cell's logit or of a class's log odds on a band."""

    def totals(self, evidence: Tensor, inside: Tensor) -> Tensor:
        """From (images, classes, cells) to (images, classes), given the cells `inside` each window."""
        return evidence.sum(2)

    def leads(self, own: Tensor, others: Tensor, inside: Tensor) -> Tensor:
        """The least by which the label's total exceeds each class's with a patch in each window.

        `own` is the label's lowest evidence, `others` each class's highest, and `inside` each window's cells.
        """
        return outside(own - others, inside) - self.evidence_range * inside.sum(1)

    def cells(self, model: Classifier) -> Cells:
        if bands := self.bands():
            return BandCells(model, self.patch_size, *bands)
        return FieldCells(model, self.patch_size, model.cells())

    def signal(self, logits: Tensor) -> Tensor:
        finite = logits.double().nan_to_num(0, LARGEST, -LARGEST)
        return log_odds_of_each(finite) if self.bands() else finite

    def label_of(self, logits: Tensor, inside: Tensor) -> Tensor:
        return self.totals(self.evidence(self.signal(logits)), inside).argmax(1)

    def leads_of(self, logits: Tensor, label: Tensor, inside: Tensor, arithmetic: str) -> Tensor:
        """Of shape (images, classes, windows). The label's own are infinite, and rounding counts against it."""
        signal, slack = self.signal(logits), ROUNDING[arithmetic] * logits.abs().amax(1, keepdim=True)
        leads = self.leads(of_class(self.evidence(signal - slack), label), self.evidence(signal + slack), inside)
        return leads.scatter(1, label[:, None, None].expand(-1, 1, leads.shape[2]), torch.inf)

    def decisions(self, logits: Tensor, inside: Tensor, arithmetic: str) -> Decisions:
        label = self.label_of(logits, inside)
        least = self.leads_of(logits, label, inside, arithmetic).amin(2)
        loses_ties = torch.arange(least.shape[1], device=label.device) > label[:, None]
        certified = ((least > 0) | ((least == 0) & loses_ties)).all(1) & logits.isfinite().all((1, 2))
        return Decisions(label, torch.zeros_like(certified), certified)

    def _unattacked(self) -> "Aggregator":
        return self.model_copy(update={"attack_steps": None, "attack_locations": None})

    def analyses(self) -> dict[str, Need]:
        return {"aggregate": Need(Aggregate(defense=self._unattacked()), 1)}

    def judge(self, evidence: Evidence) -> Decisions:
        label, certified = (evidence["aggregate"][name][:, 0] for name in ("label", "certified"))
        return Decisions(label.long(), torch.zeros_like(certified), certified)

    def defend(self, batch: Batch, pixels: Tensor) -> Decisions:
        label = self.label_of((cells := self.cells(batch.model)).logits(pixels), cells.inside)
        return Decisions(label, torch.zeros_like(label, dtype=torch.bool))

    def adaptive_attack(self, steps: int) -> PatchAttack:
        return AggregateAttack(patch_size=self.patch_size, steps=steps, defense=self._unattacked())

    def usual_passes(self, shape: tuple[int, int]) -> int:
        return len(range(0, shape[1], bands[1])) if (bands := self.bands()) else 1

    def check(self, model: Model, info: DatasetInfo) -> None:
        super().check(model, info)
        self._check_cells(model, model.shape[1])

    def check_classifier(self, model: Classifier) -> None:
        super().check_classifier(model)
        self._check_cells(model, model.input_format.shape[1])

    def _check_cells(self, model: Model | Classifier, width: int) -> None:
        if not (bands := self.bands()):
            check_small_field(model, self.patch_size)
        elif bands[0] + self.patch_size > width:
            raise InputError(f"a patch of {self.patch_size} px touches every band of {bands[0]} px in {width} px")


class Aggregate(Probe):
    """The recovered label and its certificate."""

    is_random: ClassVar[bool] = False

    defense: Aggregator

    def needs(self) -> dict[str, Need]:
        return {}

    def passes_at(self, trials: int, shape: tuple[int, int]) -> int:
        return self.defense.usual_passes(shape)

    def observe(self, batch: Batch, trials: range) -> Record:
        cells = self.defense.cells(batch.model)
        found = self.defense.decisions(cells.logits(batch.pixels), cells.inside, batch.model.arithmetic)
        assert found.certified is not None
        return {"label": found.label.int()[:, None], "certified": found.certified[:, None]}


class AggregateAttack(PatchAttack):
    """Turns the cells under the patch from the true class to its nearest rival.

    Even trials take the windows in which the true class leads least, weakest first. Odd trials go to a random place.
    """

    defense: Aggregator

    def passes_at(self, trials: int, shape: tuple[int, int]) -> int:
        return trials * (self.steps + 2 * self.defense.usual_passes(shape))

    def outcome(self, batch: Batch, pixels: Tensor) -> Record:
        return {"label": self.defense.defend(batch, pixels).label.int()}

    def plan(self, batch: Batch, trial: int) -> tuple[Tensor, Objective]:
        cells, labels = self.defense.cells(batch.model), batch.labels
        leads = self.defense.leads_of(cells.logits(batch.pixels), labels, cells.inside, batch.model.arithmetic)
        corners, rival = self.random_corners(batch, trial), leads.amin(2).argmin(1)
        if trial % 2 == 0 and trial // 2 < len(cells.corners):
            corners = cells.corners[leads.amin(1).argsort(dim=1, stable=True)[:, trial // 2]]

        def loss(pixels: Tensor, step: int) -> Tensor:
            signal = self.defense.signal(cells.reached(pixels, corners, step))
            return (functional.softplus(of_class(signal, labels)) + functional.softplus(-of_class(signal, rival))).sum()

        return corners, loss
