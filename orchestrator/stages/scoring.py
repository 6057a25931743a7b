"""The fit and score stages: each probe's record of each image set, stored in pieces.

A piece covers a range of images and a range of trials. Whatever pieces the store holds are used, so fewer trials cost
nothing, more trials cost only the extra ones, and another shard size recomputes nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from orchestrator.context import Context
from orchestrator.graph import Graph, Job, Task, hashed
from orchestrator.keys import Key, Keying, keys_in
from orchestrator.spec.reading import Spec
from orchestrator.stages.data import Data, ImageSet
from orchestrator.stages.training import BACKWARD_FACTOR, StoredModel
from orchestrator.storage.store import Artifact
from workers.defenses.base import reference_size
from workers.disk_use import DiskUse
from workers.fingerprints import content_key
from workers.inference import PLAIN, Need, Probe, Record, join, measure

Stage = Literal["score", "certify"]
BYTES_PER_TRIAL = 16


class Piece(NamedTuple):
    first_image: int
    end_image: int
    first_trial: int
    end_trial: int

    def key(self, measurement: str) -> Key:
        return Key(".".join([measurement, *map(str, self)]))


@dataclass(eq=False)
class Measurement:
    """One probe on one model and image set, for the most trials that anything asks of it."""

    key: str
    trials: int = 0
    pieces: list[Piece] = field(default_factory=list)


@dataclass(frozen=True)
class ProbeOutputs:
    """The first trials of a measurement."""

    measurement: Measurement
    trials: int

    def _pieces(self, first: int, end: float) -> list[Piece]:
        pieces = self.measurement.pieces
        return [p for p in pieces if p.first_trial < self.trials and p.first_image < end and p.end_image > first]

    def inputs(self, first: int = 0, end: float = math.inf) -> list[Key]:
        return [piece.key(self.measurement.key) for piece in self._pieces(first, end)]

    def open(self, context: Context, first: int = 0, end: int | None = None) -> Record:
        rows: dict[int, list[Record]] = defaultdict(list)
        for piece in self._pieces(first, end or math.inf):
            rows[piece.first_image].append(context.store.get(piece.key(self.measurement.key)).tensors)
        whole, offset = join([join(row, dim=1) for row in rows.values()], dim=0), min(rows)
        return {name: part[first - offset : end and end - offset, : self.trials] for name, part in whole.items()}


class Outputs(dict[str, ProbeOutputs]):
    """The outputs for each name that a defence or probe gave its needs."""

    def inputs(self, first: int = 0, end: float = math.inf) -> list[Key]:
        """The store entries with the records of the images from `first` to `end`."""
        return [key for each in self.values() for key in each.inputs(first, end)]

    def open(self, context: Context, first: int = 0, end: int | None = None) -> dict[str, Record]:
        """Read the records of the images from `first` to `end`, from the store of `context`."""
        return {name: each.open(context, first, end) for name, each in self.items()}


@dataclass(frozen=True)
class Probing:
    probe: Probe
    model: StoredModel
    seed: int

    def identity(self, keying: Keying) -> object:
        return content_key(keying.of(self.probe)), self.model.key, self.seed if self.probe.is_random else None


@dataclass(frozen=True)
class Fit(Job):
    probing: Probing
    calibration: ImageSet

    def run(self, context: Context) -> Artifact:
        images, asked = self.calibration.open(context), self.probing
        reference = images if asked.probe.fits_to_own_images else images[: reference_size(len(images))]
        return Artifact(asked.probe.fit(asked.model.open(context), reference, asked.seed))


@dataclass(frozen=True)
class Question:
    """All that a measurement's pieces have in common."""

    probing: Probing
    images: ImageSet
    earlier: Outputs
    fitted: Key | None


@dataclass(frozen=True)
class Score(Job):
    question: Question
    piece: Piece

    def inputs(self) -> Iterable[str]:
        asked = self.question
        earlier = asked.earlier.inputs(self.piece.first_image, self.piece.end_image)
        return [*keys_in([asked.probing, asked.images, asked.fitted]), *earlier]

    def run(self, context: Context) -> Artifact:
        asked, (first, end, first_trial, end_trial) = self.question, self.piece
        record = measure(
            asked.probing.model.open(context),
            asked.images.open(context)[first:end],
            asked.probing.probe,
            range(first_trial, end_trial),
            asked.probing.seed,
            asked.earlier.open(context, first, end),
            context.store.get(asked.fitted).tensors if asked.fitted else None,
            context.resources.batch_size,
            context.report,
        )
        return Artifact(record)


def cover(image_count: int, trials: int, shard_size: int, stored: list[Piece]) -> Iterator[Piece]:
    """Pieces that tile all images and at least `trials` trials, in order, using stored ones where they fit."""
    ends = {piece.first_image: piece.end_image for piece in sorted(stored)}
    reach = {piece[:3]: piece.end_trial for piece in sorted(stored)}
    first = 0
    while first < image_count:
        end = ends.get(first) or min(first + shard_size, image_count, *(start for start in ends if start > first))
        trial = 0
        while trial < trials:
            piece = Piece(first, end, trial, reach.get((first, end, trial), trials))
            yield piece
            trial = piece.end_trial
        first = end


def _even_shards(image_count: int, passes_per_trial: int) -> int:
    """A probe whose single trial takes many passes gets smaller shards, so that little is lost with a task."""
    most = max(32, min(max(250, math.ceil(image_count / 8)), 5000) // max(1, passes_per_trial // 32))
    return math.ceil(image_count / math.ceil(image_count / most))


class Scoring:
    """Collects what is asked of each model, and then adds the tasks that answer it."""

    def __init__(self, graph: Graph, spec: Spec) -> None:
        self.graph, self.spec = graph, spec
        self._asked: dict[str, tuple[Measurement, Question, Stage, str]] = {}

    def ask(
        self,
        needs: Mapping[str, Need],
        model: StoredModel,
        images: ImageSet,
        data: Data,
        seed: int,
        about: str,
        stage: Stage = "score",
    ) -> Outputs:
        outputs = Outputs()
        for name, (probe, trials) in needs.items():
            probing, fitted = Probing(probe, model, seed), None
            earlier = self.ask(probe.needs(), model, images, data, seed, about, stage)
            if probe.needs_reference:
                job = Fit(probing, images if probe.fits_to_own_images else data.part("calibration"))
                count = job.calibration.size if probe.fits_to_own_images else reference_size(job.calibration.size)
                work, title = model.work(*probe.fitting_cost(count)), f"{about}: {type(probe).__name__}"
                fitted = self.graph.add("fit", job, title, kind="score", model=model.key, **work)
            question = Question(probing, images, earlier, fitted)
            key = f"record-{hashed(Score, *self.graph.keying.of_fields(question))}"
            if key not in self._asked:
                self._asked[key] = (Measurement(key), question, stage, about)
            measurement = self._asked[key][0]
            measurement.trials = max(measurement.trials, trials)
            outputs[name] = ProbeOutputs(measurement, trials)
        return outputs

    def close(self) -> None:
        stored: dict[str, list[Piece]] = defaultdict(list)
        for key in self.graph.stored:
            measurement_key, *bounds = key.split(".")
            if measurement_key in self._asked:
                stored[measurement_key].append(Piece(*map(int, bounds)))
        for measurement, question, stage, subject in self._asked.values():
            size, probe = question.images.size, question.probing.probe
            passes = partial(probe.passes_at, shape=question.probing.model.options.shape)
            shard_size = self.spec.resources_of(stage).shard_size or _even_shards(size, passes(1))
            measurement.pieces = list(cover(size, measurement.trials, shard_size, stored[measurement.key]))
            about = f"{subject}: {type(probe).__name__}({probe}) on {question.images.name} images"
            for piece in measurement.pieces:
                per_image = passes(piece.end_trial) - (passes(piece.first_trial) if piece.first_trial else 0)
                count, key, model = (
                    piece.end_image - piece.first_image,
                    piece.key(measurement.key),
                    question.probing.model,
                )
                disk = DiskUse(
                    BYTES_PER_TRIAL * count * (piece.end_trial - piece.first_trial), 0, count * (probe == PLAIN.probe)
                )
                work = model.work(count * per_image * (BACKWARD_FACTOR if probe.takes_gradients else 1), disk)
                job = Score(question, piece)
                self.graph.tasks[key] = Task(stage, key, job, about, stage, count * per_image, model=model.key, **work)
