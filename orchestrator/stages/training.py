"""The weights, train and retrain stages, and the models that later stages load."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from torch import Tensor

from orchestrator.context import Context
from orchestrator.graph import Graph, Job
from orchestrator.keys import Key, Keying, Unkeyed, Without
from orchestrator.ranks import other_ranks
from orchestrator.stages.curves import Curves, Watched
from orchestrator.stages.data import ImageSet
from orchestrator.storage.digests import Stamped
from orchestrator.storage.store import Artifact
from workers.cleansers.base import TrainingCleanser
from workers.disk_use import DiskUse
from workers.fingerprints import content_key
from workers.images import Images
from workers.models.build import build
from workers.models.checkpoints import weight_files
from workers.models.classifier import Classifier
from workers.models.configuration import files_beside
from workers.models.heads import Rows
from workers.models.options import Model
from workers.models.weights import rows_by_name, starting_weights
from workers.objectives import Objective, objective_of
from workers.recipe import Recipe
from workers.training import Training

TRAINING_OPTIONS = tuple(Recipe.model_fields)
BACKWARD_FACTOR = 3
"""A training step costs about this many forward passes."""


@dataclass(frozen=True)
class StoredModel:
    """A model that tasks can load: its `options`, and where its `weights` are."""

    key: str
    options: Model
    class_count: int
    weights: Key | None
    """The store entry with its weights. Without one, they come from the seed."""
    seed: int

    def work(self, passes: float, size: DiskUse) -> dict[str, Any]:
        """The details of a task that is worth so many plain `passes` of this model, and stores `size`."""
        return {
            "cost": passes * math.prod(self.options.shape),
            "network": (self.options, self.class_count),
            "size": size,
        }

    def with_weights(self, key: Key) -> "StoredModel":
        """The same network with the weights of the store entry `key`."""
        return replace(self, key=key, weights=key)

    def build(self, context: Context) -> Classifier:
        """A new classifier on the device of `context`, which may be changed."""
        weights = context.store.get(self.weights).tensors if self.weights else {}
        compiled = context.resources.compile
        return context.counting(build(self.options, self.class_count, weights, self.seed, context.device, compiled))

    def open(self, context: Context) -> Classifier:
        """The classifier on the device of `context`, for inference only: a worker keeps its latest models loaded."""
        content = self.weights and context.store.get(self.weights).seal.content
        return context.reuse(f"{self.key} {content}", lambda: self.build(context))

    def training_metadata(self, context: Context) -> dict[str, Any]:
        """What its training noted, such as the last loss, from the store of `context`."""
        return context.store.get(self.weights).metadata if self.weights else {}


def model_artifact(classifier: Classifier, training: Training | None = None) -> Artifact:
    """What a job that trains, retrains or repairs a `classifier` leaves. Give its `training`, if it had one."""
    diverged = bool(training and training.diverged)
    loss = float(training.epoch_loss) if training and not diverged else None
    return Artifact(classifier.network.state_dict(), {"diverged": diverged, "train_loss": loss})


@dataclass(frozen=True)
class ImportWeights(Job):
    """Bring starting weights into the store, so that only one node needs the hub or the user's file."""

    options: Annotated[Model, Without((*TRAINING_OPTIONS, "precision"))]
    published: str | None
    """Which pretrained weights."""
    classes: tuple[str, ...]
    is_trained: bool
    files: Stamped
    named_rows: Rows | None = None
    """Each class's output by the checkpoint's own names, which may lie in a file beside it."""
    fitted_rows: Rows | None = None

    def run(self, context: Context) -> Artifact:
        weights = starting_weights(self.options, self.classes, self.fitted_rows)
        self.files.verify()
        return Artifact(weights)


@dataclass(frozen=True)
class Train(Job):
    start: StoredModel
    recipe: Annotated[Model, Without(("recipe",))]
    images: ImageSet
    watched: Unkeyed[Watched | None] = None
    cleanser: Unkeyed[TrainingCleanser | None] = None
    """One whose own training this is."""

    def identity(self, keying: Keying) -> object:
        own = [keying.describe(self.cleanser, ("retrain", *self.cleanser.not_in_training))] if self.cleanser else []
        return keying.of_fields(self) + own

    def _as_attacked(self, context: Context) -> tuple[Objective, Images | Callable[[int], Images]]:
        """After cleansing, the defender trains."""
        usual, stored = objective_of(self.recipe), self.images.backdoor
        if self.cleanser:
            return self.cleanser.objective(usual), self.images.open(context)
        if not stored or self.images.filter:
            return usual, self.images.open(context)
        backdoor, roles, clean = stored.open(context), stored.roles(context).clone(), self.images.unaltered(context)

        def redrawn(epoch: int) -> Images:
            # The objective holds `roles`, so they change in place.
            return (own := backdoor.in_epoch(epoch)).poisoned(clean, roles.copy_(own.choose_roles(clean)))

        objective = stored.attack.objective(usual, backdoor.trigger, roles)
        return objective, redrawn if stored.attack.redraw else backdoor.poisoned(clean, roles)

    def _training(self, snapshot: dict[str, Tensor], context: Context) -> Training:
        objective, images = self._as_attacked(context)
        is_parallel = len(context.devices) > 1
        training = Training(self.start.build(context), objective, self.recipe, images, self.start.seed, is_parallel)
        if snapshot:
            training.restore(snapshot)
        return training

    def _follow(self, snapshot: dict[str, Tensor], context: Context) -> None:
        for _ in self._training(snapshot, context):
            pass

    def run(self, context: Context) -> Artifact:
        snapshot = context.store.load_checkpoint(context.key, self.inputs()) or {}
        with other_ranks(partial(self._follow, snapshot), context):
            training = self._training(snapshot, context)
            curves, saved_at = Curves(training, self.watched, context), time.monotonic()
            curves.restore(snapshot)
            for step in training:
                curves.note()
                context.report(step / training.steps)
                if step < training.steps and time.monotonic() - saved_at >= context.resources.checkpoint_seconds:
                    context.store.save_checkpoint(context.key, training.snapshot() | curves.snapshot(), self.inputs())
                    saved_at = time.monotonic()
        artifact = model_artifact(training.classifier, training)
        return replace(artifact, metadata={**artifact.metadata, **curves.metadata()})


def starting_model(
    graph: Graph, options: Model, classes: tuple[str, ...], seed: int, fitted: Rows | None = None
) -> StoredModel:
    """The model before any training."""
    weights = None
    if (file := options.weights) or options.pretrained:
        published, named = None if file else options.architecture.tag, rows_by_name(options, classes)
        files = Stamped.now([*weight_files(file), *files_beside(file)] if file else [])
        job = ImportWeights(options, published, classes, options.epochs > 0, files, named, fitted)
        details: dict[str, Any] = {"network": (options, len(classes)), "size": DiskUse(models=1)}
        weights = graph.add("weights", job, options.name, kind="prepare", reads=(), **details)
    is_whole = weights and not options.epochs
    network = graph.keying.describe(options, TRAINING_OPTIONS)
    key = content_key(network, weights, len(classes), None if is_whole else seed)
    return StoredModel(key, options, len(classes), weights, seed)


def trained_model(
    graph: Graph,
    start: StoredModel,
    images: ImageSet,
    about: str,
    stage: str = "train",
    watched: Watched | None = None,
    cleanser: TrainingCleanser | None = None,
) -> StoredModel:
    epochs, seen = start.options.epochs, watched.sets if watched else []
    passes = images.size * epochs
    key = graph.add(
        stage,
        Train(start, start.options, images, watched, cleanser),
        about,
        kind="train",
        passes=passes + (epochs - 1) * sum(min(each.size, watched.count) for each in seen if watched),
        after=tuple(shard for each in seen for shard in each.shards),
        **start.work(BACKWARD_FACTOR * passes, DiskUse(models=1)),
    )
    return start.with_weights(key)
