"""Start each task as soon as its inputs exist and the cluster has room, and deal with those that fail."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from orchestrator.execution.demands import Demand, amounts, fits, in_words
from orchestrator.execution.executor import Amounts, Capacity, Executor
from orchestrator.execution.ledger import Ledger
from orchestrator.execution.notices import notices
from orchestrator.execution.priorities import ranks
from orchestrator.execution.worker import Outcome
from orchestrator.graph import Kind, Task
from workers.errors import InputError

RETRY_DELAYS = (1.0, 10.0)
"""Seconds before the second and the third attempt at a task that met a transient fault. There is no fourth."""
POLL_SECONDS = 1.0
LEAST_TASKS_AHEAD = 8
"""An autoscaler adds nodes only for tasks that Ray cannot place. It is shown this many, or a cluster's worth."""


class Scheduler:
    """Only as many tasks are in flight as the cluster can run, so that the order of `ranks` is the order of starts."""

    def __init__(
        self, ledger: Ledger, executor: Executor, resources: Mapping[Kind, Demand], tell: Callable[[str], None]
    ) -> None:
        self.ledger, self.executor, self.resources, self.tell = ledger, executor, dict(resources), tell
        self.tasks = {task.key: task for task in ledger.graph.pending()}
        self.dependents: dict[str, list[str]] = {key: [] for key in self.tasks}
        self.missing_inputs = dict.fromkeys(self.tasks, 0)
        for task in self.tasks.values():
            for key in self.tasks.keys() & task.awaits:
                self.dependents[key].append(task.key)
                self.missing_inputs[task.key] += 1
        self.ranks = ranks(self.tasks, self.dependents, any(settled.gpus for settled in resources.values()))
        self.wanted = {kind: amounts(settled) for kind, settled in resources.items()}
        self.ready: dict[Kind, list[tuple[int, str]]] = {kind: [] for kind in resources}
        self.retries: list[tuple[float, str]] = []
        self.running: dict[str, Amounts] = {}
        self.in_use: dict[str, float] = defaultdict(float)
        self.limits: dict[str, float] = {}
        self.awaited: set[Kind] = set()
        self.said: set[str] = set()

    def run(self) -> None:
        # Not on an interrupt, which ends the process and may have ended Ray already.
        try:
            self._run()
        except Exception:
            self.executor.release()
            raise
        self.executor.release()

    def _run(self) -> None:
        for key, count in self.missing_inputs.items():
            if not count:
                self._enqueue(key)
        polled_at = -POLL_SECONDS
        while self.running or self.retries or any(self.ready.values()):
            if time.monotonic() - polled_at >= POLL_SECONDS:
                self._poll()
                polled_at = time.monotonic()
            while self.retries and self.retries[0][0] <= time.monotonic():
                self._enqueue(heapq.heappop(self.retries)[1])
            self._start_what_fits()
            for key, outcome in self.executor.collect(POLL_SECONDS):
                self._finish(self.tasks[key], outcome)

    def _enqueue(self, key: str) -> None:
        heapq.heappush(self.ready[self.tasks[key].kind], (self.ranks[key], key))

    def _poll(self) -> None:
        capacity = self.executor.capacity()
        self._follow(capacity)
        if capacity.usable().total("GPU"):
            capacity = capacity.usable()
        for name in ("CPU", "GPU", "memory"):
            most = max((wanted.get(name, 0.0) for wanted in self.wanted.values()), default=0.0)
            growth = max(capacity.total(name), LEAST_TASKS_AHEAD * most) if capacity.can_add else 0
            self.limits[name] = capacity.total(name) + growth
        for kind, wanted in self.wanted.items():
            self.ledger.slots[kind] = min(capacity.total(name) // amount for name, amount in wanted.items())
            if fits(wanted, capacity.nodes):
                self.awaited.discard(kind)
            elif kind not in self.awaited:
                self.awaited.add(kind)
                self.tell(f"Waiting for a node with {in_words(wanted)} to join the cluster, for {kind} tasks.")
        for key in self.running:
            if self.tasks[key].cost and (share := self.executor.progress(key)):
                self.ledger.partly_done[key] = share

    def _follow(self, capacity: Capacity) -> None:
        """Move the tasks that have not started onto GPUs that have joined, or off those that prove unusable."""
        for kind, before in self.resources.items():
            now = self.resources[kind] = before.following(capacity)
            self.wanted[kind] = amounts(now)
            if now.gpus and not before.gpus:
                self.tell(f"A GPU has joined the cluster, and {kind} tasks now reserve one.")
        for notice in notices(self.resources, capacity):
            if notice not in self.said:
                self.said.add(notice)
                self.tell(notice)

    def _start_what_fits(self) -> None:
        """A task that must wait holds back those after it that want what it lacks, or it might wait for ever."""
        held: set[str] = set()
        kinds = {kind for kind, queue in self.ready.items() if queue}
        while kinds and self.executor.has_room():
            kind = min(kinds, key=lambda kind: self.ready[kind][0])
            wanted = self.wanted[kind]
            lacking = {name for name, amount in wanted.items() if self.in_use[name] + amount > self.limits[name] + 1e-6}
            if not (lacking or held & wanted.keys()):
                self._start(self.tasks[heapq.heappop(self.ready[kind])[1]])
                if self.ready[kind]:
                    continue
            elif kind not in self.awaited:
                held |= lacking
            kinds.remove(kind)

    def _reserve(self, task: Task, sign: int) -> None:
        for name, amount in self.running[task.key].items():
            self.in_use[name] += sign * amount

    def _start(self, task: Task) -> None:
        self.running[task.key] = self.wanted[task.kind]
        self._reserve(task, +1)
        self.ledger.start(task.key)
        self.executor.submit(task, self.resources[task.kind])

    def _finish(self, task: Task, outcome: Outcome) -> None:
        self._reserve(task, -1)
        del self.running[task.key]
        attempts = self.ledger.attempts[task.key]
        if not outcome.fault:
            self.ledger.mark(task.key, "cached" if outcome.was_stored else "done", outcome)
            for key in self.dependents[task.key]:
                self.missing_inputs[key] -= 1
                if not self.missing_inputs[key]:
                    self._enqueue(key)
        elif outcome.fault == "lost":
            self.ledger.lost |= outcome.lost
            self.ledger.mark(task.key, "pending")
        elif outcome.fault == "transient" and attempts <= len(RETRY_DELAYS):
            self.tell(f"Trying again: {task.stage} ({task.about}): {outcome.error}")
            self.ledger.mark(task.key, "pending")
            heapq.heappush(self.retries, (time.monotonic() + RETRY_DELAYS[attempts - 1], task.key))
        else:
            self._fail(task, outcome, attempts)

    def _fail(self, task: Task, outcome: Outcome, attempts: int) -> None:
        self.ledger.mark(task.key, "failed", outcome)
        if outcome.fault == "input":
            raise InputError(outcome.error)
        repeated = f" after {attempts} attempts" if attempts > 1 else ""
        self.tell(f"Failed{repeated}: {task.stage} ({task.about}): {outcome.error}")
        blocked = list(self.dependents[task.key])
        for key in blocked:
            if self.ledger.status[key] == "pending":
                self.ledger.mark(key, "skipped", Outcome(error=f"needs {task.key}, which failed"))
                blocked += self.dependents[key]
