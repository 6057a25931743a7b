"""What the scheduler asks of the place where tasks run, and the simplest such place."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from orchestrator.context import Context
from orchestrator.execution.worker import Outcome, execute
from orchestrator.graph import Task
from orchestrator.spec.resources import Resources
from orchestrator.storage.store import Store
from workers.cgroups import usable_cores
from workers.devices import Hardware, default_device, local_hardware
from workers.plugins.bundle import Bundle

Amounts = dict[str, float]
"""Of Ray's resources: CPU, GPU and memory."""


@dataclass(frozen=True)
class Capacity:
    nodes: list[Amounts]
    """The nodes that are up."""
    can_add: Callable[[Amounts], bool] | None = None
    """If there is an autoscaler, asks it for a node with this much. Returns whether one will come."""
    hardware: dict[int, Hardware] = field(default_factory=dict)
    """Of the nodes that have been inspected, by their place in `nodes`."""
    is_remote: bool = False

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0.0) for node in self.nodes)

    def largest(self, resource: str) -> float:
        return max((node.get(resource, 0.0) for node in self.nodes), default=0.0)

    def gpu_problems(self) -> dict[int, str]:
        """The nodes with GPUs that PyTorch cannot use, and why."""
        problems = {place: found.gpu_problem for place, found in self.hardware.items() if self.nodes[place].get("GPU")}
        return {place: problem for place, problem in problems.items() if problem}

    def usable(self) -> "Capacity":
        """Without the GPUs that PyTorch cannot use."""
        unusable = self.gpu_problems()
        nodes = [node | {"GPU": 0.0} if place in unusable else node for place, node in enumerate(self.nodes)]
        return replace(self, nodes=nodes)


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
        """The share done of a running task."""
        return 0.0

    def release(self) -> None:  # noqa: B027
        """Drop the tasks in flight and give back what workers hold. More tasks may be submitted afterwards."""


class InProcess(Executor):
    """One task at a time, without Ray."""

    def __init__(
        self,
        store: Store,
        cores: int | None = None,
        on_progress: Callable[[str, float], None] | None = None,
        device: torch.device | None = None,
        code: Bundle | None = None,
    ) -> None:
        self.store, self.cores, self.on_progress = store, cores or usable_cores(), on_progress
        self.device = device or default_device()
        self.code = code or Bundle()
        self._next: tuple[Task, Resources] | None = None

    def capacity(self) -> Capacity:
        hardware = local_hardware()
        has_gpu = self.device.type == "cuda" or bool(hardware.gpu_problem and torch.cuda.device_count())
        return Capacity(
            [{"CPU": self.cores, "GPU": has_gpu and max(1, torch.cuda.device_count()), "memory": 1e18}],
            hardware={0: hardware},
        )

    def has_room(self) -> bool:
        return self._next is None

    def submit(self, task: Task, resources: Resources) -> None:
        self._next = task, resources

    def collect(self, timeout: float) -> list[tuple[str, Outcome]]:
        if self._next is None:
            time.sleep(timeout)
            return []
        (task, resources), self._next = self._next, None
        device, count = self.device if resources.gpus else torch.device("cpu"), int(resources.gpus or 0)
        gpus = (
            tuple(torch.device("cuda", index) for index in range(count)) if device.type == "cuda" and count > 1 else ()
        )
        context = Context(task.key, self.store, resources, device, gpus, code=self.code)
        if self.on_progress:
            context.on_progress = partial(self.on_progress, task.key)
        outcome = execute(task.job, context)
        if outcome.broke_device and outcome.fault:
            raise OSError(
                f"{task.stage} ({task.about}) left the GPU unusable by this process: {outcome.error}\n"
                "Give the same command again to resume"
            )
        return [(task.key, outcome)]

    def release(self) -> None:
        self._next = None
