"""What the scheduler asks of the place where tasks run, and the simplest such place."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from orchestrator.execution.worker import Context, Outcome, execute
from orchestrator.graph import Task
from orchestrator.spec.resources import Resources
from orchestrator.storage.store import Store

Amounts = dict[str, float]
"""Of Ray's resources: CPU, GPU and memory."""


@dataclass(frozen=True)
class Capacity:
    nodes: list[Amounts]
    """The nodes that are up."""
    possible_nodes: list[Amounts]
    """The kinds of node that an autoscaler could add."""

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0.0) for node in self.nodes)

    def largest(self, resource: str) -> float:
        return max((node.get(resource, 0.0) for node in self.nodes + self.possible_nodes), default=0.0)


class Executor(ABC):
    @abstractmethod
    def capacity(self) -> Capacity: ...

    @abstractmethod
    def submit(self, task: Task, resources: Resources) -> None:
        """Start a task, with `cpus` and `gpus` settled."""

    @abstractmethod
    def collect(self, timeout: float) -> list[tuple[str, Outcome]]:
        """The keys and outcomes of tasks that have ended, after waiting up to `timeout` for the first."""

    def has_room(self) -> bool:
        return True

    def progress(self, key: str) -> float:
        """The share done of a running training."""
        return 0.0


class InProcess(Executor):
    """One task at a time, without Ray."""

    def __init__(
        self,
        store: Store,
        cores: int | None = None,
        on_progress: Callable[[str, float], None] | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.store, self.cores, self.on_progress = store, cores or usable_cores(), on_progress
        self.device = device or torch.device("cuda:0" if torch.cuda.device_count() else "cpu")
        self._next: tuple[Task, Resources] | None = None

    def capacity(self) -> Capacity:
        return Capacity([{"CPU": self.cores, "GPU": self.device.type == "cuda", "memory": 1e18}], [])

    def has_room(self) -> bool:
        return self._next is None

    def submit(self, task: Task, resources: Resources) -> None:
        self._next = task, resources

    def collect(self, timeout: float) -> list[tuple[str, Outcome]]:
        if self._next is None:
            time.sleep(timeout)
            return []
        (task, resources), self._next = self._next, None
        context = Context(task.key, self.store, resources, self.device if resources.gpus else torch.device("cpu"))
        if self.on_progress:
            context.on_progress = partial(self.on_progress, task.key)
        return [(task.key, execute(task.job, context))]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
