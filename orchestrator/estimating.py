"""How long a plan's pending tasks will take on this machine, and how much they will store.

Each network is timed for a moment, and every task says how many of its passes it is worth.
"""

import math
import time
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter

import torch

from orchestrator.graph import Task
from orchestrator.plan import Plan
from workers.cgroups import usable_cores
from workers.devices import default_device
from workers.inference import default_batch_size
from workers.memory import tune_allocator
from workers.models.build import untrained
from workers.models.options import Model
from workers.recipe import Recipe

SECONDS_TIMED = 0.06
SECONDS_PER_TASK = 0.02
SECONDS_PER_DECODED_BYTE = 2e-8
SECONDS_TO_START_RAY, SECONDS_FOR_ANY_RUN = 10, 6
BYTES_PER_ENTRY, BYTES_PER_RUN_FOLDER = 2_000, 3_000_000
SHARE_OF_A_FURTHER_THREAD = 0.8


@dataclass(frozen=True)
class Speed:
    seconds_per_pass: float
    """For one image, on one core or one GPU."""
    weight_bytes: int
    feature_bytes: int


@torch.no_grad()
def speed_of(options: Model, class_count: int, device: torch.device) -> Speed:
    model, threads = untrained(options, class_count, device), torch.get_num_threads()
    # Other programs do not lengthen a thread's own time.
    clock = time.thread_time if device.type == "cpu" else time.perf_counter

    def seconds(count: int) -> float:
        began = clock()
        model(model.blank(count)).cpu()
        return clock() - began

    torch.set_num_threads(1)
    tune_allocator()
    try:
        features, count = model.with_features(model.blank())[1], 1
        while (taken := seconds(count)) < SECONDS_TIMED and count < default_batch_size(model):
            count = min(4 * count, default_batch_size(model))
        # The first passes of a size also choose kernels and claim memory.
        taken = min(seconds(count) for _ in range(1 + 2 * (count > 1)))
    finally:
        torch.set_num_threads(threads)
    return Speed(taken / count, sum(each.nbytes for each in model.state_dict().values()), 4 * features.numel())


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bytes: float
    machine: str
    stages: dict[str, float]
    """The seconds of each stage's tasks, one after another."""


def estimate(plan: Plan, cores: int | None = None) -> Estimate:
    tasks, device, cores = plan.graph.pending(), default_device(), cores or usable_cores()
    timed, usual = cache(speed_of), {name: each.get_default() for name, each in Recipe.model_fields.items()}

    @cache
    def speed(network: tuple[Model, int], kind: str) -> Speed:
        on = device if plan.spec.resources_of(kind).gpus != 0 else torch.device("cpu")
        return timed(network[0].model_copy(update=usual | {"epochs": 0}), network[1], on)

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
