"""The filter stage, the retraining that follows it, and the rows of cleansing.parquet."""

from dataclasses import dataclass, replace
from typing import ClassVar

import polars as pl
import torch

from orchestrator.context import Context
from orchestrator.graph import Job
from orchestrator.keys import Key, Keying
from orchestrator.kinds.base import TEST_IMAGES, EvaluationKind, Table, better, columns
from orchestrator.stages.data import ImageSet
from orchestrator.stages.evaluation import Assessment, Evaluation, before_and_after
from orchestrator.stages.scoring import Outputs, ProbeOutputs
from orchestrator.stages.training import StoredModel, model_artifact, trained_model
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.attacks.base import Attack, Role
from workers.cleansers.base import (
    CLEANSERS,
    BudgetedCleanser,
    Cleanser,
    CleansingError,
    TrainingCleanser,
    check_remainder,
)
from workers.errors import InputError
from workers.metrics import share


@dataclass(frozen=True)
class Filter(Job):
    cleanser: Cleanser
    outputs: Outputs
    train: ImageSet
    classes: tuple[str, ...]
    trusted: tuple[ImageSet, ProbeOutputs] | None

    def identity(self, keying: Keying) -> object:
        read = keying.of([self.outputs, *filter(None, [self.trusted])])
        return [keying.describe(self.cleanser, self.cleanser.not_in_filtering), *read]

    def run(self, context: Context) -> Artifact:
        evidence, labels = self.outputs.open(context), self.train.open(context).labels
        if not evidence["plain"]["margin"].isfinite().all():
            raise CleansingError("the model diverged, so it cannot tell poison from clean images")
        if self.trusted:
            evidence["trusted"] = self.trusted[1].open(context) | {"truth": self.trusted[0].open(context).labels}
        removed = self.cleanser.suspects(evidence, labels).removed
        check_remainder(removed, labels, self.classes)
        return Artifact({"removed": removed})


@dataclass(frozen=True)
class Finish(Job):
    cleanser: TrainingCleanser
    model: StoredModel
    train: ImageSet
    filter: Key

    def run(self, context: Context) -> Artifact:
        model, removed = self.model.build(context), context.store.get(self.filter).tensors["removed"]
        self.cleanser.finish(model, self.train.open(context)[removed], self.model.seed)
        return model_artifact(model)


@dataclass(frozen=True)
class SummariseCleansing(Job):
    version: ClassVar[int] = 2

    filter: Key
    passes_per_image: int
    before: Evaluation
    after: Evaluation | None

    def run(self, context: Context) -> Artifact:
        removed, attack = context.store.get(self.filter).tensors["removed"], self.before.attack
        roles = attack.open_roles(context) if attack and attack.train else torch.zeros(len(removed))
        after = self.after.assess(context) if self.after else Assessment(removed, None, {"health": "ok"})
        row = after.metrics | before_and_after(self.before.assess(context), after, ("clean_accuracy", "asr", "asr_all"))
        if roles is not None:
            row |= {f"{role.name.lower()}_removed": share(removed[roles == role]) for role in Role if role != Role.TEST}
            row["poisoned_count"] = int((roles == Role.POISON).sum())
        row |= {"setting": 0, "removed_count": int(removed.sum()), "passes_per_image": self.passes_per_image}
        return Artifact(tables={"cleansing": pl.DataFrame([row])})


def _told(cleanser: Cleanser, victim: Victim) -> Cleanser:
    attack = victim.subject.attack.options
    if not (isinstance(cleanser, BudgetedCleanser) and cleanser.oracle and victim.attack):
        return cleanser
    if not isinstance(attack, Attack):
        raise InputError("an oracle needs the attack's `rate`, which another tool's has not. Give `expected_rate`")
    return cleanser.model_copy(update={"expected_rate": attack.rate})


def _with_own_training(victim: Victim, cleanser: TrainingCleanser) -> Victim:
    """Its model is the cleanser's, and a retraining starts from that."""
    early, late = cleanser.recipes(victim.start.options)
    start = replace(victim.start, options=early)
    model = trained_model(victim.graph, start, victim.train, victim.about, "retrain", cleanser=cleanser)
    return replace(victim, model=model, start=replace(model, options=late))


def add_cleansing(victim: Victim) -> None:
    for choice in victim.chosen(CLEANSERS):
        if not victim.start.options.epochs and (choice.options.retrain or isinstance(choice.options, TrainingCleanser)):
            raise InputError(f"{choice.entry.name}: it retrains the model, so `epochs` cannot be 0")
        cleanser, train, trusted, after = _told(choice.options, victim), victim.train, None, None
        judge = _with_own_training(victim, cleanser) if isinstance(cleanser, TrainingCleanser) else victim
        if cleanser.needs_trusted:
            trusted = (clean := victim.data.part("calibration")), judge.plain(clean)
        job = Filter(cleanser, judge.ask(cleanser.needs(), train), train, victim.data.info.classes, trusted)
        key = victim.graph.add("filter", job, f"{victim.about}: {choice}", kind="prepare")
        if cleanser.retrain:
            after = judge.trained_on(train.filtered(key))
        if after and isinstance(cleanser, TrainingCleanser):
            after = after.changed_by("repair", Finish(cleanser, after.model, train, key), kind="score")
        evaluations = victim.evaluation(), after.evaluation() if after else None
        victim.add_rows(
            "summarise", SummariseCleansing(key, cleanser.passes_per_image(), *evaluations), [choice.columns]
        )


CLEANSING = Table(
    "cleansing",
    {"health": str}
    | columns(float, "poison_removed clean_removed cover_removed asr_before asr asr_all_before asr_all")
    | columns(float, "asr_untriggered clean_accuracy_before clean_accuracy")
    | columns(int, "removed_count poisoned_count passes_per_image"),
    headline=("poison_removed", "clean_removed", "asr_before", "asr", "clean_accuracy"),
    shares=dict.fromkeys(("clean_accuracy_before", "asr_all_before"), TEST_IMAGES)
    | dict.fromkeys(("asr_before", "clean_removed", "cover_removed"))
    | {"poison_removed": "poisoned_count"},
    title="Cleansing the training set",
    introduction="Suspect training images are removed, and "
    "unless retrain is false the model is trained again on the rest.",
    reported=("poison_removed", "clean_removed", "asr_before", "asr", "clean_accuracy_before", "clean_accuracy"),
    better=better(high="poison_removed clean_accuracy", low="clean_removed asr asr_all passes_per_image"),
)
EvaluationKind(add_cleansing, (CLEANSING,), CLEANSERS, place=40)
