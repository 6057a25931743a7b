"""How planning and scheduling grow. No model runs: tasks are stand-ins, and the many-GPU cluster is simulated.

python -m benchmarks.scale [plan] [tasks] [simulate]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
import yaml
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.simulated_cluster import SimulatedCluster
from orchestrator.commands.common import bundled_specs
from orchestrator.execution.connect import Venue, connected, ray_executor
from orchestrator.execution.demands import settle
from orchestrator.execution.ledger import Ledger
from orchestrator.execution.scheduler import Scheduler
from orchestrator.execution.worker import Context
from orchestrator.graph import Graph, Job, Task
from orchestrator.plan import Plan, Planner
from orchestrator.results.recorder import Recorder
from orchestrator.spec.reading import read_spec
from orchestrator.stages.scoring import Score
from orchestrator.stages.training import BACKWARD_FACTOR, Train
from orchestrator.storage.location import Location
from orchestrator.storage.store import Product, Store
from workers.models.build import outline
from workers.models.options import Model

STAND_IN_SECONDS = 0.005
# A child's getrusage peak starts from its parent's, so the child reports its own.
PLAN_AND_SHOW_MEMORY = """
import atexit, sys
from orchestrator.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""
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


def time_planning(folder: Path) -> None:
    for cells in (10_000, 100_000):
        (spec := folder / "large.yaml").write_text(yaml.safe_dump(_spec_with(cells)))
        began = time.perf_counter()
        command = [sys.executable, "-c", PLAN_AND_SHOW_MEMORY, "plan", str(spec), "--json", f"--results={folder}"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds, counts = time.perf_counter() - began, json.loads(done.stdout)
        peak = int(done.stderr.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
        print(f"plan: {counts['cells']:,} cells, {counts['tasks']:,} tasks: {seconds:.1f} s, {peak:.2f} GB")


@dataclass(frozen=True)
class StandIn(Job):
    earlier: tuple[str, ...]

    def inputs(self) -> Iterable[str]:
        return self.earlier

    def run(self, context: Context) -> Product:
        time.sleep(STAND_IN_SECONDS)
        return Product({"nothing": torch.zeros(1)})


def time_tasks(folder: Path) -> None:
    """Through the real scheduler, Ray, store and run folder. Each tenth task feeds the nine after it."""
    store, spec, venue = Store(Location.of(folder)), read_spec(bundled_specs()["quick"]), Venue()
    with connected(venue):
        executor = ray_executor(venue, store, [])
        for count in (20, 1_000, 10_000):
            graph = Graph(Planner(store).digests, set())
            for family in range(count // 10):
                first = graph.add("train", StandIn(()), (count, family), "stand-in", kind="score", cost=1)
                for member in range(9):
                    graph.add("score", StandIn((first,)), (first, member), "stand-in", kind="score", cost=1)
            graph.close()
            began, ledger = time.perf_counter(), Ledger(graph)
            with Recorder(Plan(spec, [], graph, []), ledger, store).recording():
                Scheduler(ledger, executor, settle(spec, graph, executor.capacity()), print).run()
            seconds, workers = time.perf_counter() - began, ledger.slots["score"]
            assert ledger.count("done") == count
            overhead = seconds * workers / count - STAND_IN_SECONDS
            if count > 20:  # The first round only starts the workers.
                print(f"{count:,} tasks, {workers:g} workers, {seconds:.1f} s: {overhead * 1000:.1f} ms lost on each")


@cache
def _flops_per_pass(model: Model) -> int:
    with FlopCounterMode(display=False) as counter:
        outline(model, 10).network(torch.empty(1, 3, model.image_size, model.image_size, device="meta"))
    return counter.get_total_flops()


def _simulated_seconds(task: Task) -> float:
    flops = 0
    if isinstance(task.job, Train):
        flops = BACKWARD_FACTOR * _flops_per_pass(task.job.start.options)
    elif isinstance(task.job, Score):
        flops = _flops_per_pass(task.job.question.model.options)
    return SIMULATED_SECONDS_PER_TASK + task.passes * flops / SIMULATED_FLOPS


def simulate(folder: Path) -> None:
    plan = Planner(Store(Location.of(folder))).plan(read_spec(bundled_specs()["full"]))
    for gpus in (8, 64, 512):
        cluster = SimulatedCluster([{"CPU": 64, "GPU": 8}] * (gpus // 8), _simulated_seconds)
        Scheduler(Ledger(plan.graph), cluster, settle(plan.spec, plan.graph, cluster.capacity()), print).run()
        print(
            f"simulation: {len(cluster.spans):,} tasks of specs/full.yaml on {gpus} GPUs: "
            f"{cluster.now / 3600:.2f} h, {cluster.use('GPU'):.1%} of GPU time used"
        )


if __name__ == "__main__":
    parts = {"plan": time_planning, "tasks": time_tasks, "simulate": simulate}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
