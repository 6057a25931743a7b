"""The threshold stage: from stored records to the rows of detection.parquet and scores.parquet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import polars as pl
import torch
from torch import Tensor

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.keys import Key, Keying
from orchestrator.kinds.base import EvaluationKind, Table, better, columns
from orchestrator.spec.entries import Choice, Columns
from orchestrator.stages.data import ImageSet
from orchestrator.stages.evaluation import Assessment, Evaluation
from orchestrator.stages.scoring import Outputs
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.defenses.base import DETECTORS, Detector, Verdicts
from workers.detection_metrics import clean_metrics, triggered_metrics
from workers.fingerprints import content_key
from workers.inference import Evidence, Fitted, Need, Record

SETTINGS_PER_TASK = 500


@dataclass(frozen=True)
class Group:
    """Detector settings that read the same probes, and so differ only in arithmetic."""

    key: str
    detectors: tuple[Detector, ...]

    def inputs(self) -> Iterable[Key]:
        return ()


class Planned(NamedTuple):
    group: Group
    columns: tuple[Columns, ...]
    needs: dict[str, Need]


@lru_cache(maxsize=64)
def _grouped(choices: tuple[Choice[Detector], ...], keying: Keying) -> list[Planned]:
    alike: dict[object, list[Choice[Detector]]] = defaultdict(list)
    for choice in sorted(choices, key=lambda choice: sorted(choice.columns.items())):
        probes = tuple((name, need.probe) for name, need in choice.options.needs().items())
        alike[type(choice.options), probes].append(choice)
    return [
        _group(members[first : first + SETTINGS_PER_TASK], keying)
        for members in alike.values()
        for first in range(0, len(members), SETTINGS_PER_TASK)
    ]


def _group(members: list[Choice[Detector]], keying: Keying) -> Planned:
    detectors = tuple(member.options for member in members)
    wanted = [detector.needs() for detector in detectors]
    needs = {name: max((each[name] for each in wanted), key=lambda need: need.trials) for name in wanted[0]}
    return Planned(Group(content_key(keying.of(detectors)), detectors), tuple(each.columns for each in members), needs)


def _first_trials(evidence: Evidence, needs: dict[str, Need]) -> dict[str, Record]:
    return {name: {key: part[:, : needs[name].trials] for key, part in evidence[name].items()} for name in needs}


@dataclass(frozen=True)
class Measured:
    """One model's stored outputs for a group of detectors."""

    evaluation: Evaluation
    outputs: dict[str, Outputs]
    """Of the calibration images, the clean test images and, under an attack, the triggered ones."""

    @classmethod
    def of(cls, victim: Victim, needs: dict[str, Need]) -> "Measured":
        splits = {"calibration": victim.data.part("calibration"), "clean": victim.test, "triggered": victim.triggered}
        return cls(victim.evaluation(), {split: victim.ask(needs, each) for split, each in splits.items() if each})

    def open(self, context: Context) -> dict[str, dict[str, Record]]:
        return {split: outputs.open(context) for split, outputs in self.outputs.items()}


@dataclass(frozen=True)
class Threshold(Job):
    version: ClassVar[int] = 2

    group: Group
    calibration: ImageSet
    victim: Measured
    control: Measured | None

    def run(self, context: Context) -> Artifact:
        found = self.victim.evaluation.assess(context)
        model = {name: found.metrics.get(name) for name in ("health", "clean_accuracy", "asr", "asr_untriggered")}
        if found.diverged:
            return Artifact(
                tables={"detection": pl.DataFrame([model | {"setting": n} for n in range(len(self.group.detectors))])}
            )
        labels = self.calibration.open(context).labels
        controls, evidence = self._control_metrics(context, labels), self.victim.open(context)
        images = dict(_image_columns(found, evidence, self.victim.evaluation, context))
        rows, scores = [], []
        for setting, (detector, control) in enumerate(zip(self.group.detectors, controls, strict=True)):
            calibration, verdicts = _detect(detector, evidence, labels)
            costs = {"setting": setting, "passes_per_image": detector.passes_per_image(), "n_calibration": len(labels)}
            rows.append(model | costs | detector.describe(calibration) | _metrics(found, evidence, verdicts) | control)
            scores += [_per_image(images[split], verdicts[split], setting) for split in verdicts]
        counted = pl.concat(scores).filter("counted").drop("counted")
        return Artifact(tables={"detection": pl.DataFrame(rows, infer_schema_length=None), "scores": counted})

    def _control_metrics(self, context: Context, labels: Tensor) -> list[dict[str, Any]]:
        """For each detector, calibrated on the control itself. A control that collapsed or diverged shows nothing."""
        if not self.control or not (found := self.control.evaluation.assess(context)).classifies:
            return [{} for _ in self.group.detectors]
        evidence = self.control.open(context)
        rows = (
            found.metrics | _metrics(found, evidence, _detect(each, evidence, labels)[1])
            for each in self.group.detectors
        )
        return [{f"{name}_control": row[name] for name in ("tpr", "auroc", "asr")} for row in rows]


def _detect(detector: Detector, evidence: Mapping[str, Evidence], labels: Tensor) -> tuple[Fitted, dict[str, Verdicts]]:
    needs = detector.needs()
    records = {split: _first_trials(each, needs) for split, each in evidence.items()}
    calibration = detector.calibrate(records.pop("calibration"), labels)
    return calibration, {split: detector.judge(each, calibration) for split, each in records.items()}


def _metrics(found: Assessment, evidence: Mapping[str, Evidence], verdicts: dict[str, Verdicts]) -> dict[str, Any]:
    metrics = clean_metrics(verdicts["clean"])
    if aim := found.triggered:
        predictions = evidence["triggered"]["plain"]["label"][:, 0]
        metrics |= triggered_metrics(verdicts["clean"], verdicts["triggered"], predictions == aim.targets, aim.counted)
    return metrics


def _image_columns(
    found: Assessment, evidence: dict[str, dict[str, Record]], evaluation: Evaluation, context: Context
) -> Iterator[tuple[str, pl.DataFrame]]:
    splits = {"clean": (evaluation.test, found.labels, torch.ones_like(found.labels, dtype=torch.bool))}
    if evaluation.attack and found.triggered:
        splits["triggered"] = evaluation.attack.triggered, found.triggered.labels, found.triggered.counted
    for split, (images, labels, counted) in splits.items():
        values = {"label": labels, "prediction": evidence[split]["plain"]["label"][:, 0], "counted": counted}
        yield split, pl.DataFrame({"image": images.names(context)}).with_columns(*_series(values), split=pl.lit(split))


def _series(columns: dict[str, Tensor]) -> list[pl.Series]:
    return [pl.Series(name, values.contiguous().numpy()) for name, values in columns.items()]


def _per_image(images: pl.DataFrame, verdicts: Verdicts, setting: int) -> pl.DataFrame:
    numbers = {name: values.double() for name, values in ({"score": verdicts.score} | verdicts.statistics).items()}
    index = torch.full((len(images),), setting)
    return images.hstack(_series(numbers | {"flagged": verdicts.flagged, "setting": index}))


def detector_groups(victim: Victim) -> list[Planned]:
    return _grouped(tuple(victim.chosen(DETECTORS)), victim.graph.keying)


def add_detection(victim: Victim) -> None:
    for group, settings, needs in detector_groups(victim):
        own, control = Measured.of(victim, needs), Measured.of(victim.control, needs) if victim.control else None
        victim.add_rows("threshold", Threshold(group, victim.data.part("calibration"), own, control), settings)


def _detection_columns() -> dict[str, type]:
    return (
        {"health": str}
        | columns(float, "tpr tnr auroc tpr_successful auroc_successful clean_accuracy asr asr_untriggered")
        | columns(float, "tpr_control auroc_control asr_control")
        | columns(int, "n_clean n_triggered n_successful n_calibration passes_per_image")
        | {name: kind for detector in DETECTORS.values() for name, kind in detector.findings.items()}
    )


def _score_columns() -> dict[str, type]:
    statistics = {name: float for detector in DETECTORS.values() for name in detector.statistics}
    return (
        columns(str, "cell split image")
        | columns(int, "label prediction")
        | {"score": float, "flagged": bool}
        | statistics
    )


DETECTION = Table(
    "detection",
    _detection_columns,
    headline=("tpr", "tnr", "auroc", "tpr_control", "auroc_control", "passes_per_image"),
    shares=dict.fromkeys(("tpr", "tpr_control"), "n_triggered") | {"tnr": "n_clean", "tpr_successful": "n_successful"},
    better=better(high="tpr tnr auroc tpr_successful auroc_successful", low="passes_per_image"),
)
EvaluationKind(add_detection, (DETECTION, Table("scores", _score_columns, is_bulky=True)), DETECTORS, place=10)
