"""Settle what each kind of task reserves on a given cluster, and refuse what no node can give."""

from collections.abc import Iterable

from orchestrator.execution.executor import Amounts, Capacity
from orchestrator.graph import Graph, Kind
from orchestrator.spec.reading import Spec
from orchestrator.spec.resources import Resources
from workers.errors import InputError

MAX_TRAINING_THREADS = 16


def amounts(resources: Resources) -> Amounts:
    wanted = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": (resources.memory_gb or 0) * 1e9}
    return {name: float(amount) for name, amount in wanted.items() if amount}


def fits(wanted: Amounts, nodes: Iterable[Amounts]) -> bool:
    return any(all(node.get(name, 0.0) >= amount for name, amount in wanted.items()) for node in nodes)


def settle(spec: Spec, graph: Graph, capacity: Capacity) -> dict[Kind, Resources]:
    settled: dict[Kind, Resources] = {}
    for kind in sorted({task.kind for task in graph.pending()}):
        asked = Resources() if kind == "light" else spec.resources_of(kind)
        runs_model = kind in ("train", "score", "certify")
        gpus = float(runs_model and capacity.largest("GPU") >= 1) if asked.gpus is None else asked.gpus
        cpus = asked.cpus or (_training_threads(graph, capacity) if kind == "train" and not gpus else 1)
        settled[kind] = asked.model_copy(update={"cpus": cpus, "gpus": gpus})
        if not fits(amounts(settled[kind]), capacity.nodes + capacity.possible_nodes):
            raise InputError(
                f"each {kind} task asks for {cpus} CPU, {gpus:g} GPU and {asked.memory_gb or 0:g} GB, and no node can "
                f"give that: the most on one node is {capacity.largest('CPU'):g} CPU, {capacity.largest('GPU'):g} GPU "
                f"and {capacity.largest('memory') / 1e9:.3g} GB. Change `resources` in the spec"
            )
    return settled


def _training_threads(graph: Graph, capacity: Capacity) -> int:
    """Finished trainings count too: thread count affects rounding, and a resumed run must round as the first did."""
    trainings = max(1, sum(task.stage == "train" for task in graph.tasks.values()))
    smallest_node = min((node["CPU"] for node in capacity.nodes if node.get("CPU")), default=1)
    return int(max(1, min(capacity.total("CPU") // trainings, smallest_node, MAX_TRAINING_THREADS)))
