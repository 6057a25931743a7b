"""From a spec to a graph of tasks. All that can be checked before running is checked here."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from orchestrator.graph import STAGES, Graph
from orchestrator.spec.cells import Subject, subjects_of
from orchestrator.spec.entries import Choice
from orchestrator.spec.exclusions import refusal
from orchestrator.spec.reading import Spec
from orchestrator.stages.certification import add_certification
from orchestrator.stages.cleansing import add_cleansing
from orchestrator.stages.data import Data
from orchestrator.stages.detection import add_detection
from orchestrator.stages.examples import add_examples
from orchestrator.stages.perturbation import add_perturbation
from orchestrator.stages.scoring import Scoring
from orchestrator.stages.victim import Victim, add_victim
from orchestrator.storage.digests import Digests
from orchestrator.storage.layout import StoreLayout
from workers.attacks.base import Attack
from workers.errors import InputError
from workers.models.build import check_model, starting_weights

EVALUATIONS: tuple[Callable[[Victim], None], ...] = (
    add_detection,
    add_perturbation,
    add_certification,
    add_cleansing,
    add_examples,
)


@dataclass(frozen=True)
class Plan:
    spec: Spec
    subjects: list[Subject]
    graph: Graph
    absent_data: list[str]
    """Data sets that are not on this machine, whose counts are those of the public set."""

    def summary(self) -> dict[str, Any]:
        stages = {stage: {"tasks": 0, "cached": 0, "forward_passes": 0} for stage in STAGES}
        for task in self.graph.tasks.values():
            is_cached, counts = task.key in self.graph.stored, stages[task.stage]
            counts["tasks"] += 1
            counts["cached"] += is_cached
            counts["forward_passes"] += 0 if is_cached else task.passes
        totals = {name: sum(counts[name] for counts in stages.values()) for name in stages["train"]}
        return {
            "name": self.spec.name,
            "cells": sum(subject.cell_count for subject in self.subjects),
            "models": len(self.subjects),
            **totals,
            "stages": {stage: counts for stage, counts in stages.items() if counts["tasks"]},
            "absent_data": self.absent_data,
        }


@contextmanager
def _blaming(choice: Choice[Any], *context: Choice[Any]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise refusal(str(error), choice, *context) from error


class _Checks:
    """Each component's own checks, made once for each combination that they depend on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._made: set[Hashable] = set()

    def _is_new(self, *parts: Hashable) -> bool:
        is_new = parts not in self._made
        self._made.add(parts)
        return is_new

    def components(self, subject: Subject, data: Data) -> None:
        dataset, attack, model = subject.dataset, subject.attack, subject.model
        if isinstance(attack.options, Attack) and self._is_new(dataset, attack):
            with _blaming(attack, dataset):
                attack.options.check(data.facts)
        if self._is_new(dataset, model, *subject.defenses, None, *subject.cleansers):
            for defense in (*subject.defenses.values(), *subject.cleansers.values()):
                with _blaming(defense, dataset, model):
                    defense.options.check(model.options, data.facts)
        if subject.cleansers and not model.options.epochs:
            raise refusal(
                "it retrains the model, so `epochs` cannot be 0", next(iter(subject.cleansers.values())), model
            )

    def network(self, victim: Victim) -> None:
        """These take a moment, so they are skipped for a model that has already run."""
        model, start, stored = victim.subject.model, victim.start, self.graph.stored
        classes = victim.data.facts.classes
        if victim.model.key in stored or not self._is_new(model.options.model_copy(update=_TRAINING_ASIDE), classes):
            return
        with _blaming(model):
            check_model(model.options, len(classes))
            if model.options.weights and start.weights not in stored:
                starting_weights(model.options, classes)


_TRAINING_ASIDE = {"lr": 1.0, "weight_decay": 0.0, "batch_size": 1}


def make_plan(spec: Spec, store: StoreLayout, to_run: bool = False) -> Plan:
    """Only a plan that is `to_run` downloads data or writes to the store."""
    subjects = subjects_of(spec)
    graph = Graph(Digests(store, remember=to_run), store.stored_keys())
    scoring, checks = Scoring(graph, spec), _Checks(graph)
    datasets: dict[str, Data] = {}
    for subject in subjects:
        if (dataset := subject.dataset).identity not in datasets:
            with _blaming(dataset):
                datasets[dataset.identity] = Data(graph, dataset.entry.name, dataset.options, download=to_run)
        checks.components(subject, datasets[dataset.identity])
        with _blaming(subject.model):
            victim = add_victim(scoring, subject, datasets[dataset.identity])
            for add_evaluation in EVALUATIONS:
                add_evaluation(victim)
        checks.network(victim)
    scoring.close()
    graph.close()
    return Plan(spec, subjects, graph, sorted({data.name for data in datasets.values() if data.is_absent}))
