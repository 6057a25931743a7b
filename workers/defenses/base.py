"""What every defence, and every backdoor detector, provides."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from workers.inference import PLAIN, Evidence, Fitted, Need
from workers.models.options import Model
from workers.options import DatasetInfo, Options
from workers.registry import Registry


def reference_size(calibration_size: int) -> int:
    """How many calibration images, from the first, may be fitted to. A threshold on a fitted score uses the rest."""
    return calibration_size // 2


class Defense(Options):
    """The base of every detector, certified defence, cleanser, repair and audit."""

    version: ClassVar[int] = 1
    """Raise it when the same records come to give other verdicts."""

    @abstractmethod
    def probes(self) -> dict[str, Need]:
        """The measurements that this defence reads, besides the plain pass."""

    def needs(self) -> dict[str, Need]:
        """All the measurements that it reads, the plain pass included."""
        return {"plain": PLAIN, **self.probes()}

    def passes_per_image(self) -> int:
        """The forward passes that those take, at most."""
        return sum(need.probe.passes(need.trials) for need in self.needs().values())

    def check(self, model: Model, info: DatasetInfo) -> None:
        """Refuse with an `InputError`, before anything runs, options that the `model` or the data's `info` rule out."""


@dataclass(frozen=True)
class Verdicts:
    """Each image's `score`, and whether it is `flagged`."""

    score: Tensor
    """Higher is more suspect."""
    flagged: Tensor
    statistics: dict[str, Tensor] = field(default_factory=dict)
    """Further numbers for each image, under the names in `Detector.statistics`."""


@dataclass(frozen=True)
class Histogram:
    """One of a detector's `statistics`, with the one of its `findings` that is the threshold on it.

    `statistic` and `threshold` name those, `label` is the axis's, and `flags_above` says on which side images are
    flagged.
    """

    statistic: str
    threshold: str
    label: str
    flags_above: bool = True
    counts: str | None = None
    """If it is a count, the option that says out of how many."""


class Detector(Defense):
    """Flags inputs that carry a backdoor trigger."""

    findings: ClassVar[dict[str, type]] = {}
    """Columns of detection.parquet that `describe` fills, such as the thresholds chosen."""
    statistics: ClassVar[tuple[str, ...]] = ()
    """Columns of scores.parquet that `judge` fills."""
    histograms: ClassVar[tuple[Histogram, ...]] = ()
    """What a report draws for it, in place of its score against `threshold`."""

    @abstractmethod
    def calibrate(self, clean: Evidence, labels: Tensor) -> dict[str, Tensor]:
        """Learn all that `judge` needs from the records of the `clean` calibration images, and their `labels`."""

    @abstractmethod
    def judge(self, evidence: Evidence, calibration: Fitted) -> Verdicts:
        """Score and flag the images whose records are the `evidence`, given the `calibration`."""

    @abstractmethod
    def describe(self, calibration: Fitted) -> dict[str, float | bool]:
        """Values for `findings`, from the `calibration`."""

    def settled(self, need: str, evidence: Evidence, calibration: Fitted) -> Tensor:
        """The images whose flag no longer depends on the trials of `need` that are still to come, whatever they show.

        Needs are met in the order of `needs`. `evidence` has those before `need` whole, and the first trials of `need`
        if any were run. A scan skips the settled images' trials, and gives `judge` arbitrary ones in their place.

        `calibration` is what `calibrate` gave.
        """
        return torch.zeros(len(evidence["plain"]["label"]), dtype=torch.bool)


def _adapt(name: str, function: Any) -> type[Detector] | None:
    from workers.defenses.functions import detector_of

    return detector_of(name, function)


DETECTORS = Registry("detector", "defenses", Detector, adapt=_adapt)
