"""A subject's model in the graph, and the images that it is judged on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.analysis.settings import DIGESTS
from orchestrator.graph import Graph, Job, RowSource
from orchestrator.keys import Key
from orchestrator.spec.cells import Subject
from orchestrator.spec.entries import DIGEST_LENGTH, Choice, Columns
from orchestrator.stages import shipped
from orchestrator.stages.attacked import Attacked
from orchestrator.stages.attacks import add_attack
from orchestrator.stages.class_order import FindOrder, order_found, other_order
from orchestrator.stages.curves import Watched
from orchestrator.stages.data import Data, ImageSet
from orchestrator.stages.evaluation import Evaluation
from orchestrator.stages.leakage import add_leakage_check, parts_in_use
from orchestrator.stages.scoring import Outputs, ProbeOutputs, Scoring, Stage
from orchestrator.stages.training import StoredModel, starting_model, trained_model
from workers.attacks.base import BaseAttack
from workers.fingerprints import content_key
from workers.inference import PLAIN, Need
from workers.models.class_order import outputs_of
from workers.models.heads import Head
from workers.models.weights import rows_by_name
from workers.registry import Registry


@dataclass(frozen=True)
class Victim:
    """One model under study, on which each kind of evaluation plans its tasks. It stays with the planner."""

    subject: Subject
    scoring: Scoring
    data: Data
    start: StoredModel
    model: StoredModel
    attack: Attacked | None
    leakage: Key
    about: str
    control: "Victim | None" = None
    """The model that was trained without the poison, under the same trigger."""
    order_check: Key | None = None
    fitted_order: tuple[str, ...] | None = None
    """Of outside weights' outputs, where the test images have shown that it is not the one assumed."""

    @property
    def graph(self) -> Graph:
        return self.scoring.graph

    @property
    def train(self) -> ImageSet:
        return (self.attack and self.attack.train) or self.data.part("train")

    @property
    def test(self) -> ImageSet:
        return self.data.part("test")

    @property
    def triggered(self) -> ImageSet | None:
        return self.attack.triggered if self.attack else None

    @property
    def output_classes(self) -> tuple[str, ...] | None:
        """In the checkpoint's order, if that is not the data set's."""
        classes, rows = self.data.info.classes, rows_by_name(self.start.options, self.data.info.classes)
        if not rows:
            return self.fitted_order
        return tuple(name for _, name in sorted(zip(rows, self.fitted_order or classes, strict=True)))

    @property
    def watched(self) -> Watched:
        return Watched.of(self.test, self.attack, self.train.size)

    def shipped_as(self, trigger: Path | None) -> str:
        """The name of its model's file among a spec's `trained`, given the file of its trigger."""
        images = self.graph.digests.of_path(trigger) if trigger else None, self.data.part("train").key
        made_from = *images, self.attack and self.attack.shipped_as, self.data.info.classes, self.start.seed
        title = f"{self.subject.attack.entry.name}-{self.start.options.name}"
        return shipped.file_name(self.graph, title, self.start.options, *made_from)

    @cached_property
    def digests(self) -> Columns:
        """What the user's files and code held, since a name can come to stand for other content between two runs."""
        subject, trains = self.subject, bool(self.subject.model.options.epochs)
        contents: dict[str, list[object]] = {
            section: [self.graph.digests.of_path(path) for path in choice.options.files().values()]
            for section, choice in (("attack", subject.attack), ("model", subject.model))
        }
        if self.data.dataset.files() or subject.dataset.code:
            contents["dataset"] = [part.key for part in parts_in_use(self.data, self._seen(trains))]
            # A trigger can be made from training images, even for a model that is not trained on them.
            is_stamped = self.attack and not self.attack.is_external
            contents["attack"] += [self.data.part("train").key] if is_stamped and not trains else []
        for section, choice in ("attack", subject.attack), ("model", subject.model):
            contents[section] += [choice.code] if choice.code else []
        return {DIGESTS[section]: content_key(held)[:DIGEST_LENGTH] for section, held in contents.items() if held}

    def _seen(self, trains: bool) -> ImageSet | None:
        return self.data.part("train") if trains and self.data.info.train_size else None

    def chosen(self, methods: Registry[Any]) -> list[Choice[Any]]:
        """The settings of the registry `methods` that the spec tries on the model."""
        names = set(methods)
        return [
            choice for choice in self.subject.methods.get(methods.section, {}).values() if choice.entry.name in names
        ]

    def ask(self, needs: Mapping[str, Need], images: ImageSet, stage: Stage = "score") -> Outputs:
        """Add the passes over `images` that meet these `needs`, under this `stage`, unless they are planned already."""
        return self.scoring.ask(needs, self.model, images, self.data, self.subject.seed, self.about, stage)

    def plain(self, images: ImageSet) -> ProbeOutputs:
        """Ask for the plain pass over `images`."""
        return self.ask({"plain": PLAIN}, images)["plain"]

    def evaluation(self) -> Evaluation:
        """Ask for the passes that give its clean accuracy and ASR."""
        clean, triggered = self.plain(self.test), self.plain(self.triggered) if self.triggered else None
        return Evaluation(self.model, self.test, self.attack, clean, triggered, self.leakage, self.order_check)

    def trained_on(self, images: ImageSet) -> "Victim":
        """With a model that is trained afresh on these `images`."""
        return replace(self, model=trained_model(self.graph, self.start, images, self.about, "retrain"))

    def changed_by(self, stage: str, job: Job, **details: Any) -> "Victim":
        """With the model that `job` leaves as `model_artifact`, in a task of this `stage`. `details` are the task's."""
        return replace(self, model=self.model.with_weights(self.graph.add(stage, job, self.about, **details)))

    def add_rows(self, stage: str, job: Job, settings: Iterable[Columns] = (), **details: Any) -> None:
        """Add a task of this `stage` whose `job` leaves rows about this subject. `details` are the task's.

        A row's `setting` says which of the `settings` it is of.
        """
        key, info = self.graph.add(stage, job, self.about, named=True, **details), self.data.info
        resolved = {
            "dataset_train_size": info.train_size,
            "dataset_calibration_size": info.calibration_size,
            "dataset_test_size": info.test_size,
            "dataset_size": info.shape[0] if info.shape[0] == info.shape[1] else None,
        }
        self.graph.row_sources.append(RowSource(key, self.subject.columns | resolved | self.digests, tuple(settings)))


def _in_fitting_order(victim: Victim) -> Victim:
    graph, classes, start = victim.graph, victim.data.info.classes, victim.start
    job = FindOrder(victim.test, victim.plain(victim.test), classes)
    check = graph.add("summarise", job, f"{victim.about}: the order of the classes", named=True)
    if not (order := order_found(graph.store, check) if check in graph.stored else None):
        return replace(victim, order_check=check)
    if not Head.of(start.options).has_rows:
        raise other_order(start, order)
    start = starting_model(graph, start.options, classes, start.seed, tuple(outputs_of(classes, order)))
    return replace(victim, start=start, model=start, fitted_order=order)


def _trained(victim: Victim) -> StoredModel:
    graph, attack = victim.graph, victim.attack
    trigger = shipped.find(graph, attack.shipped_as) if attack and attack.shipped_as else None
    if (
        graph.shipped
        and (trigger or not attack)
        and (key := shipped.imported(graph, victim.shipped_as(trigger), victim.about))
    ):
        return victim.start.with_weights(key)
    return trained_model(graph, victim.start, victim.train, victim.about, watched=victim.watched)


def _victim(scoring: Scoring, subject: Subject, data: Data, attack: Attacked | None) -> Victim:
    options, seen = subject.model.options, None
    if attack and attack.is_external and attack.train:
        seen = attack.train
    elif options.epochs or (attack and not attack.is_external):
        seen = data.part("train")
    start = starting_model(scoring.graph, options, data.info.classes, subject.seed)
    victim = Victim(
        subject, scoring, data, start, start, attack, add_leakage_check(data, seen, bool(attack)), str(subject)
    )
    if options.epochs:
        return replace(victim, model=_trained(victim))
    return _in_fitting_order(victim) if options.weights else victim


def attack_of(subject: Subject, data: Data) -> Attacked | None:
    attack = subject.attack.options
    return (
        add_attack(data, attack, subject.attack.entry.name, subject.seed, str(subject))
        if isinstance(attack, BaseAttack)
        else None
    )


def add_victim(
    scoring: Scoring, subject: Subject, data: Data, attack: Attacked | None, unpoisoned: Subject | None
) -> Victim:
    """`unpoisoned` is the subject that differs only in having no attack, if the spec has it."""
    victim = _victim(scoring, subject, data, attack)
    # Without training, `none` has the very weights that are under suspicion.
    if unpoisoned and attack and subject.model.options.epochs:
        return replace(victim, control=replace(_victim(scoring, unpoisoned, data, None), attack=attack))
    return victim
