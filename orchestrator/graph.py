"""Tasks, their content keys and the graph that they form."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar, Literal

from orchestrator.context import Context
from orchestrator.keys import Key, Keying, keys_in_fields
from orchestrator.spec.entries import Columns
from orchestrator.storage.digests import Digests
from orchestrator.storage.layout import StoreLayout
from orchestrator.storage.seals import Seal
from orchestrator.storage.store import Artifact
from workers.disk_use import DiskUse
from workers.fingerprints import code_digest, content_key
from workers.models.options import Model

Kind = Literal["prepare", "train", "score", "certify", "light"]
_FIRST_STAGES = (
    "prepare",
    "weights",
    "surrogate",
    "learn",
    "poison",
    "train",
    "fit",
    "score",
    "certify",
    "filter",
    "retrain",
    "repair",
    "audit",
)
NO_DISK_USE = DiskUse()
_LAST_STAGES = ("threshold", "summarise", "illustrate")


def stage_order(stage: str) -> tuple[int, str]:
    """For showing stages. Those that a kind of evaluation adds come before the arithmetic."""
    stages = (*_FIRST_STAGES, "", *_LAST_STAGES)
    return stages.index(stage if stage in stages else ""), stage


class Job(ABC):
    """The picklable work of one task, as a frozen dataclass. Its key and its inputs follow from its fields."""

    version: ClassVar[int] = 1
    """Raise it when the same inputs come to give another artifact."""

    @abstractmethod
    def run(self, context: Context) -> Artifact:
        """Do the work. The `context` has the store, the device and a way to report progress."""

    def inputs(self) -> Iterable[str]:
        """The store entries that `run` reads. Asked once the graph is whole."""
        return keys_in_fields(self)

    def identity(self, keying: Keying) -> object:
        """All that decides its artifact, as JSON. `keying` describes options and files."""
        return keying.of_fields(self)


def hashed(job: type[Job], *identity: object) -> str:
    return content_key(job.version, *identity, *filter(None, [code_digest(job)]))


@dataclass(slots=True)
class Task:
    stage: str
    key: str
    job: Job
    about: str
    """What a person would call it."""
    kind: Kind = "light"
    """Which `resources` apply. Light tasks are arithmetic on stored records, and need no cluster."""
    passes: int = 0
    """Images that go forward through a model, at most."""
    cost: float = 0.0
    """Its work as plain forward passes times their pixels, for ordering tasks and estimating time."""
    network: tuple[Model, int] | None = None
    """What makes those passes, with its number of classes."""
    size: DiskUse = NO_DISK_USE
    model: str = ""
    """The key of the model that it loads."""
    reads: tuple[Path, ...] | None = None
    """For a task that reads the user's disk, files that its node must see; none named means the driver's node."""
    inputs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """Tasks that it waits for without reading them."""

    @property
    def awaits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.inputs + self.after)) if self.after else self.inputs


@dataclass(frozen=True)
class RowSource:
    """A task whose artifact holds table rows. A row with a `setting` index also gets that setting's columns."""

    key: Key
    columns: Columns
    settings: tuple[Columns, ...] = ()


@dataclass
class Graph:
    store: StoreLayout
    digests: Digests
    stored: set[str]
    """The keys in the store. Once the graph is closed, only those of its tasks that need not run."""
    tasks: dict[str, Task] = field(default_factory=dict)
    row_sources: list[RowSource] = field(default_factory=list)
    seals: dict[str, Seal] = field(default_factory=dict)
    """Of the tasks that need not run, each after its inputs."""
    shipped: dict[str, Path] = field(default_factory=dict)
    """The files among the spec's `trained`, by their digests."""

    def __post_init__(self) -> None:
        self.keying = Keying(self.digests)

    def add(
        self, stage: str, job: Job, about: str, named: bool = False, spellings: Sequence[str] = (), **details: Any
    ) -> Key:
        """Add a task unless an equal one is there. `details` are the task's.

        Args:
            named: Whether the job's class enters the key, as it must where several share a stage.
            spellings: Its `whole_defaults`. An entry of format 1 that had any of them spelt out stands in.
        """

        def key_by(keying: Keying) -> Key:
            identity = job.identity(keying)
            return Key(f"{stage}-{hashed(type(job), (type(job).__name__, identity) if named else identity)}")

        key = key_by(self.keying)
        subsets = (each for count in range(len(spellings)) for each in combinations(spellings, count + 1))
        key = next((former for each in subsets if (former := key_by(Keying(self.digests, each))) in self.stored), key)
        if key not in self.tasks:
            self.tasks[key] = Task(stage, key, job, about, **details)
        return key

    def close(self) -> None:
        for task in self.tasks.values():
            task.inputs = tuple(dict.fromkeys(map(str, task.job.inputs())))
        self.audit(self.stored)

    def audit(self, present: set[str]) -> None:
        """Count as stored only the entries that were computed from what the store now holds.

        An entry behind a missing one is pending, but its task keeps it if the missing one comes out as it was.
        """
        found, self.seals = self.store.seals(present & self.tasks.keys()), {}
        for key in TopologicalSorter({key: self.tasks[key].inputs for key in found}).static_order():
            is_founded = key in found and all(earlier in self.seals for earlier in self.tasks[key].inputs)
            if is_founded and found[key].follows(self.seals_of_inputs(key)):
                self.seals[key] = found[key]
        self.stored = set(self.seals)

    def seals_of_inputs(self, key: str) -> dict[str, Seal]:
        return {earlier: self.seals[earlier] for earlier in self.tasks[key].inputs}

    def pending(self) -> list[Task]:
        return [task for task in self.tasks.values() if task.key not in self.stored]
