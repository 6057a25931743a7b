"""How long a plan's pending tasks will take on this machine, and how much they will store.

Each network is timed for a moment, and every task says how many of its passes it is worth.
"""

import math
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter

import torch

from orchestrator.graph import Task
from orchestrator.plan import Plan
from workers.cgroups import usable_cores
from workers.devices import default_device
from workers.memory import tune_allocator
from workers.models.options import Model, Network
from workers.models.timing import Speed, speed_of

SECONDS_PER_TASK = 0.02
SECONDS_PER_DECODED_BYTE = 2e-8
SECONDS_TO_START_RAY, SECONDS_FOR_ANY_RUN = 10, 6
BYTES_PER_ENTRY, BYTES_PER_RUN_FOLDER = 2_000, 3_000_000
SHARE_OF_A_FURTHER_THREAD = 0.8


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bytes: float
    machine: str
    stages: dict[str, float]
    """The seconds of each stage's tasks, one after another."""


def estimate(plan: Plan, cores: int | None = None) -> Estimate:
    tasks, device, cores = plan.graph.pending(), default_device(), cores or usable_cores()
    training = {
        name: Model.model_fields[name].get_default() for name in Model.model_fields.keys() - Network.model_fields
    }
    speeds: dict[tuple[Model, torch.device], Speed] = {}
    tune_allocator()

    @cache
    def speed(network: tuple[Model, int], kind: str) -> Speed:
        """Neither its training nor its number of classes changes much."""
        on = device if plan.spec.resources_of(kind).gpus != 0 else torch.device("cpu")
        if (key := (network[0].model_copy(update=training | {"epochs": 0}), on)) not in speeds:
            speeds[key] = speed_of(key[0], network[1], on)
        return speeds[key]

    def needs(task: Task) -> tuple[float, float]:
        seconds, size = SECONDS_PER_TASK, BYTES_PER_ENTRY + task.size.bytes
        if not task.network:
            return seconds + (task.stage == "prepare") * SECONDS_PER_DECODED_BYTE * size, size
        own = speed(task.network, task.kind if task.cost else "score")
        seconds += task.cost / math.prod(task.network[0].shape) * own.seconds_per_pass
        return seconds, size + task.size.models * own.weight_bytes + task.size.features * own.feature_bytes

    pending, stages, ends = {task.key: (task, *needs(task)) for task in tasks}, dict[str, float](), dict[str, float]()
    slots = torch.cuda.device_count() if device.type == "cuda" else cores
    trainings = sum(task.stage in ("train", "surrogate") for task in plan.graph.tasks.values())
    threads = 1 if device.type == "cuda" else plan.spec.resources_of("train").cpus or max(1, cores // max(1, trainings))
    for key in TopologicalSorter(
        {key: pending.keys() & each[0].awaits for key, each in pending.items()}
    ).static_order():
        task, seconds, _ = pending[key]
        stages[task.stage] = stages.get(task.stage, 0) + seconds
        gain = 1 + SHARE_OF_A_FURTHER_THREAD * (threads - 1) if task.kind == "train" else 1
        ends[key] = seconds / gain + max((ends.get(earlier, 0) for earlier in task.awaits), default=0)
    seconds = max(sum(stages.values()) / slots, max(ends.values(), default=0)) + SECONDS_FOR_ANY_RUN
    return Estimate(
        seconds + SECONDS_TO_START_RAY * any(task.kind != "light" for task in tasks),
        sum(size for _, _, size in pending.values()) + BYTES_PER_RUN_FOLDER * bool(tasks),
        f"{slots} {'GPU' if device.type == 'cuda' else 'core'}{'s' * (slots > 1)}",
        stages,
    )
