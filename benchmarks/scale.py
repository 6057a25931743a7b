"""How planning and scheduling grow. No model runs: tasks are stand-ins, and the many-GPU cluster is simulated."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from benchmarks.command import patchsweep, write_spec
from benchmarks.figures import Bench, Figure
from benchmarks.simulated_cluster import SimulatedCluster
from orchestrator.commands.common import bundled_specs
from orchestrator.context import Context
from orchestrator.execution.connect import Backend, connected, ray_executor
from orchestrator.execution.demands import settle
from orchestrator.execution.ledger import Ledger
from orchestrator.execution.scheduler import Scheduler
from orchestrator.graph import Graph, Job, Task
from orchestrator.keys import Key
from orchestrator.plan import Plan, Planner
from orchestrator.recording.recorder import Recorder
from orchestrator.spec.reading import read_spec
from orchestrator.stages.scoring import Score
from orchestrator.stages.training import BACKWARD_FACTOR, Train
from orchestrator.storage.location import Location
from orchestrator.storage.store import Artifact, Store
from workers.models.build import outline
from workers.models.options import Model
from workers.models.timing import flops_by_operation

STAND_IN_SECONDS = 0.005
SIMULATED_FLOPS = 200e12
SIMULATED_SECONDS_PER_TASK = 1.0


def _spec_with(cells: int) -> dict[str, object]:
    """Each seed has 4 models of 500 defence settings."""
    defense = {"grid": [4, 8], "drop": [1, 2, 3, 4, 6], "trials": [8, 32]}
    percentiles = {"drop_percentile": [80, 85, 90, 95, 99], "shuffle_percentile": [1, 5, 10, 15, 20]}
    return {
        "seeds": list(range(cells // 2000)),
        "datasets": ["sample"],
        "attacks": [{"name": ["badnets", "blended"], "rate": [0.05, 0.1]}],
        "models": ["vit_tiny_patch16_224"],
        "defenses": [{"name": "patch_processing"} | defense | percentiles],
    }


def _planning(folder: Path) -> Iterator[Figure]:
    large = {f"{cells:,}": write_spec(folder / str(cells), _spec_with(cells)) for cells in (10_000, 100_000)}
    for name, spec in (large | {"specs/full.yaml": bundled_specs()["full"]}).items():
        cost = patchsweep("plan", spec, "--json", "--results", folder)
        counts = json.loads(cost.output)
        note = f"{counts['cells']:,} cells, {counts['tasks']:,} tasks, {cost.megabytes:,.0f} MB"
        yield Figure(f"Planning {name}", cost.seconds, "s", note)


@dataclass(frozen=True)
class StandIn(Job):
    earlier: tuple[Key, ...]
    numbers: tuple[int, ...]

    def run(self, context: Context) -> Artifact:
        time.sleep(STAND_IN_SECONDS)
        return Artifact({"nothing": torch.zeros(1)})


def _stand_ins(folder: Path) -> Iterator[Figure]:
    """Through the real scheduler, Ray, store and run folder. Each tenth task feeds the nine after it."""
    store, spec, backend = Store(Location.of(folder)), read_spec(bundled_specs()["quick"]), Backend()
    with connected(backend, spec.code):
        executor = ray_executor(backend, store, [])
        for count in (20, 1_000, 10_000):
            graph = Graph(store, Planner(store).digests, set())
            for family in range(count // 10):
                first = graph.add("train", StandIn((), (count, family)), "stand-in", kind="score", cost=1)
                for member in range(9):
                    graph.add("score", StandIn((first,), (member,)), "stand-in", kind="score", cost=1)
            graph.close()
            began, ledger = time.perf_counter(), Ledger(graph)
            with Recorder(Plan(spec, [], graph, []), ledger, store).recording({}):
                Scheduler(ledger, executor, settle(spec, graph, executor.capacity()), print).run()
            seconds, workers = time.perf_counter() - began, ledger.slots["score"]
            assert ledger.count("done") == count
            overhead = seconds * workers / count - STAND_IN_SECONDS
            if count > 20:  # The first round only starts the workers.
                yield Figure(f"{count:,} stand-in tasks", 1000 * overhead, "ms of a worker's time lost on each")


@cache
def _flops_per_pass(model: Model) -> int:
    return sum(flops_by_operation(outline(model, 10)).values())


def _simulated_seconds(task: Task) -> float:
    flops = 0
    if isinstance(task.job, Train):
        flops = BACKWARD_FACTOR * _flops_per_pass(task.job.start.options)
    elif isinstance(task.job, Score):
        flops = _flops_per_pass(task.job.question.probing.model.options)
    return SIMULATED_SECONDS_PER_TASK + task.passes * flops / SIMULATED_FLOPS


def _simulation(folder: Path) -> Iterator[Figure]:
    plan = Planner(Store(Location.of(folder))).plan(read_spec(bundled_specs()["full"]))
    for gpus in (8, 64, 512):
        cluster = SimulatedCluster([{"CPU": 64, "GPU": 8}] * (gpus // 8), _simulated_seconds)
        Scheduler(Ledger(plan.graph), cluster, settle(plan.spec, plan.graph, cluster.capacity()), print).run()
        note = f"{len(cluster.spans):,} tasks, {cluster.use('GPU'):.1%} of GPU time reserved"
        yield Figure(f"specs/full.yaml on {gpus} simulated GPUs", cluster.now / 3600, "h", note)


def figures(bench: Bench) -> Iterator[Figure]:
    for part in (_planning, _stand_ins, _simulation):
        yield from part(bench.scratch / part.__name__)
