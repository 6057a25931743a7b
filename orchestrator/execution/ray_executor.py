"""Tasks as Ray tasks, on whichever Ray instance this process is connected to."""

import os
import time
from functools import partial

import ray
import torch
from ray.exceptions import RayError, RayTaskError
from ray.experimental import internal_kv

from orchestrator.execution.executor import Amounts, Capacity, Executor
from orchestrator.execution.worker import Context, Outcome, execute
from orchestrator.graph import Job, Task
from orchestrator.spec.resources import Resources
from orchestrator.storage.store import Store

NODE_LABEL = "ray.io/node-id"


def assigned_device() -> tuple[torch.device, str | None]:
    """The GPU that Ray gave this task, or the CPU if it gave none, whatever else the node has."""
    assigned = [str(gpu) for gpu in ray.get_gpu_ids()]
    if not assigned or not torch.cuda.is_available():
        return torch.device("cpu"), ",".join(assigned) or None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return torch.device("cuda", visible.split(",").index(assigned[0]) if visible else int(assigned[0])), ",".join(
        assigned
    )


def _note_name(key: str) -> str:
    return f"patchsweep/{ray.get_runtime_context().get_job_id()}/{key}"


def _leave_note(key: str, share_done: float) -> None:
    """Tell the driver where a task runs and how far it is."""
    internal_kv._internal_kv_put(_note_name(key), f"{ray.get_runtime_context().get_node_id()} {share_done}")


def _read_note(key: str) -> tuple[str | None, float]:
    node, _, share_done = (internal_kv._internal_kv_get(_note_name(key)) or b"").decode().partition(" ")
    return node or None, float(share_done or 0)


# Ray would otherwise retire a worker after each GPU task, and retry one that is killed for memory without end.
@ray.remote(max_calls=0, max_retries=0)
def _run_task(key: str, job: Job, store: Store, resources: Resources) -> Outcome:
    _leave_note(key, 0)
    device, gpu = assigned_device()
    return execute(job, Context(key, store, resources, device, partial(_leave_note, key)), gpu)


def _possible_nodes(nodes_up: int) -> list[Amounts]:
    """Ray has no public way to ask what its autoscaler may add. A negative maximum means no limit."""
    config = ray._private.state.state.get_cluster_config()
    groups = [group for group in config.node_group_configs if group.max_count] if config else []
    can_grow = any(group.max_count < 0 for group in groups) or sum(group.max_count for group in groups) > nodes_up
    return [dict(group.resources) for group in groups] if can_grow else []


class RayExecutor(Executor):
    def __init__(self, store: Store, readers: list[str] | None = None) -> None:
        """`readers` are the ids of the nodes that see the user's data; None stands for all."""
        self.store, self.readers = store, readers
        self._in_flight: dict[ray.ObjectRef[Outcome], tuple[Task, Resources]] = {}
        self._nodes: dict[str, Amounts] = {}
        self._last_gone: set[str] = set()
        self._lost: list[tuple[str, Outcome]] = []

    def capacity(self) -> Capacity:
        before, self._nodes = self._nodes, {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if gone := before.keys() - self._nodes.keys():
            self._last_gone = gone
            self._abandon_stranded_tasks()
        return Capacity(list(self._nodes.values()), _possible_nodes(len(self._nodes)))

    def submit(self, task: Task, resources: Resources) -> None:
        options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus}
        if resources.memory_gb:
            options["memory"] = int(resources.memory_gb * 1e9)
        remote = _run_task.options(name=task.stage, **options | self._placement(task))
        self._in_flight[remote.remote(task.key, task.job, self.store, resources)] = task, resources

    def _placement(self, task: Task) -> dict[str, object]:
        if task.reads is None or self.readers is None:
            # Ray queues like tasks behind one request for a worker, which hangs if it went to a node that died.
            # Another selector makes them unlike the tasks before.
            return {"label_selector": {NODE_LABEL: f"!in({','.join(self._last_gone)})"}} if self._last_gone else {}
        allowed = sorted(self._nodes.keys() & self.readers) if task.reads else [ray.get_runtime_context().get_node_id()]
        with_cores = any(self._nodes.get(node, {}).get("CPU") for node in allowed)
        selector: dict[str, object] = {"label_selector": {NODE_LABEL: f"in({','.join(allowed)})"}}
        # A head node is often declared with no cores, and may still be the only one that has the files.
        return selector if with_cores else selector | {"num_cpus": 0, "num_gpus": 0}

    def collect(self, timeout: float) -> list[tuple[str, Outcome]]:
        ended, self._lost = self._lost, []
        waiting = list(self._in_flight)
        if not waiting:
            time.sleep(0 if ended else timeout)
        elif ray.wait(waiting, timeout=0 if ended else timeout)[0]:
            references, _ = ray.wait(waiting, num_returns=len(waiting), timeout=0)
            ended += [(self._in_flight.pop(reference)[0].key, _outcome(reference)) for reference in references]
        for key, _ in ended:
            internal_kv._internal_kv_del(_note_name(key))
        return ended

    def _abandon_stranded_tasks(self) -> None:
        """A task on a node that lost power stays pending in Ray for minutes, until its connection times out."""
        for reference, (task, resources) in list(self._in_flight.items()):
            node, _ = _read_note(task.key)
            if node not in self._nodes:
                ray.cancel(reference)
                del self._in_flight[reference]
                if node:
                    self._lost.append((task.key, Outcome(fault="transient", error="its node was lost")))
                else:
                    self.submit(task, resources)

    def progress(self, key: str) -> float:
        return _read_note(key)[1]


def _outcome(reference: "ray.ObjectRef[Outcome]") -> Outcome:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        return Outcome(fault="error", error=f"{type(error.cause).__name__}: {error.cause}", log=str(error))
    except RayError as error:
        causes = {"OutOfMemoryError": "Ray killed the worker because its node ran out of memory"}
        cause = causes.get(type(error).__name__, "the worker was killed, perhaps for memory, or its node was lost")
        return Outcome(fault="transient", error=f"{cause} ({type(error).__name__})", log=str(error))
