"""Multiply a spec's sections into subjects, each with the defences and cleansers that are tried on it."""

from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

from orchestrator.spec.entries import Choice, Columns
from orchestrator.spec.exclusions import matching, refusal, rule_line
from orchestrator.spec.reading import Spec, Study
from orchestrator.spec.sections import ATTACK, CLEANSER, DATASET, DEFENSE, MODEL, Section
from workers.cleansers.base import Cleanser
from workers.datasets.base import Dataset
from workers.defenses.base import Defense
from workers.errors import InputError
from workers.models.options import Model
from workers.options import Options

MAX_LINES_SHOWN = 20


@dataclass
class Subject:
    """One model under study: a row of models.parquet."""

    dataset: Choice[Dataset]
    attack: Choice[Options]
    model: Choice[Model]
    seed: int
    defenses: dict[str, Choice[Defense]] = field(default_factory=dict)
    cleansers: dict[str, Choice[Cleanser]] = field(default_factory=dict)

    @property
    def columns(self) -> Columns:
        return self.dataset.columns | self.attack.columns | self.model.columns | {"seed": self.seed}

    @property
    def cell_count(self) -> int:
        return max(1, len(self.defenses) + len(self.cleansers))


def subjects_of(spec: Spec) -> list[Subject]:
    """Cells that several studies or entries name appear once."""
    subjects: dict[tuple[str, str, str, int], Subject] = {}
    for study in spec.studies:
        _add_study(study, subjects)
    if not subjects:
        raise InputError(f"{spec.path}: `exclude` removes every cell")
    return list(subjects.values())


def _add_study(study: Study, subjects: dict[tuple[str, str, str, int], Subject]) -> None:
    rules = study.rules

    @cache
    def marked(section: Section) -> list[tuple[Choice[Any], int]]:
        choices = [choice for entry in study.entries[section] for choice in entry.choices]
        return [(choice, matching(rules, section.column, choice.columns)) for choice in choices]

    no_defense, no_cleanser = matching(rules, DEFENSE.column, {}), matching(rules, CLEANSER.column, {})
    whole_subject = sum(
        1 << index
        for index, rule in enumerate(rules)
        if not any(column.startswith((DEFENSE.column, CLEANSER.column)) for column in rule)
    )

    @cache
    def kept(section: Section, live_rules: int) -> dict[str, Choice[Any]]:
        choices = [choice for choice, bits in marked(section) if not bits & live_rules]
        _refuse_invalid(choices)
        return {choice.identity: choice for choice in choices}

    seeds = [(seed, matching(rules, "seed", {"seed": seed})) for seed in study.seeds]
    for (dataset, a), (attack, b), (model, c), (seed, d) in product(
        marked(DATASET), marked(ATTACK), marked(MODEL), seeds
    ):
        live_rules = a & b & c & d
        if live_rules & whole_subject:
            continue
        _refuse_invalid([dataset, attack, model])
        identity = dataset.identity, attack.identity, model.identity, seed
        subject = subjects.setdefault(identity, Subject(dataset, attack, model, seed))
        subject.defenses |= kept(DEFENSE, live_rules & no_cleanser)
        subject.cleansers |= kept(CLEANSER, live_rules & no_defense)


def _refuse_invalid(choices: list[Choice[Any]]) -> None:
    invalid = [choice for choice in choices if isinstance(choice.outcome, str)]
    if not invalid:
        return
    first = invalid[0]
    if first.entry.size() == 1:
        raise refusal(first.outcome, first)
    lines = dict.fromkeys(rule_line(_cause(choice)) for choice in invalid if choice.entry.size() > 1)
    mend = "".join(f"\n  - {line}" for line in list(lines)[:MAX_LINES_SHOWN])
    raise first.entry.node.error(
        f"{first.entry.name}: {first.outcome}\nTo leave such cells out, add to the spec:\nexclude:{mend}"
    )


def _cause(choice: Choice[Any]) -> Columns:
    """The swept options that the complaint names, or all of them when it names none."""
    (section, name), *swept = choice.distinguishing_columns().items()
    words = choice.outcome.replace(",", " ").split()
    named = {column: value for column, value in swept if column.partition("_")[2] in words}
    return {section: name} | (named or dict(swept))
