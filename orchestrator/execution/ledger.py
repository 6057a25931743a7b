"""The state of every task in one invocation."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

from orchestrator.execution.worker import Outcome
from orchestrator.graph import Graph, Task, stage_order

Status = Literal["pending", "running", "done", "cached", "failed", "skipped"]


@dataclass(frozen=True)
class StageProgress:
    stage: str
    counts: Counter[Status]
    share_done: float
    """Of the work that was not cached."""
    seconds_left: float | None


class Ledger:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.status: dict[str, Status] = {key: "cached" if key in graph.stored else "pending" for key in graph.tasks}
        self.outcomes: dict[str, Outcome] = {}
        self.attempts: Counter[str] = Counter()
        self.slots: dict[str, float] = {}
        """How many tasks of each kind the cluster runs at once."""
        self.partly_done: dict[str, float] = {}
        self.lost: set[str] = set()
        """Store entries that were found damaged or gone."""
        self._started: dict[str, float] = {}

    def start(self, key: str) -> None:
        self._started[key], self.status[key] = time.monotonic(), "running"
        self.attempts[key] += 1

    def mark(self, key: str, status: Status, outcome: Outcome | None = None) -> None:
        # The outcome goes first, because other threads look it up once they see the status.
        if outcome:
            self.outcomes[key] = outcome
        self.status[key] = status
        self.partly_done.pop(key, None)

    def reopen(self) -> None:
        """Follow a new audit of the graph."""
        self.lost = set()
        for key, status in self.status.items():
            if key not in self.graph.stored:
                self.mark(key, "pending")
            elif status not in ("done", "cached"):
                self.mark(key, "cached")

    def skip_unfinished(self, reason: str) -> None:
        for key, status in self.status.items():
            if status in ("pending", "running"):
                self.mark(key, "skipped", Outcome(error=reason))

    def is_stored(self, key: str) -> bool:
        return self.status[key] in ("done", "cached")

    def count(self, status: Status) -> int:
        return sum(found == status for found in self.status.values())

    def progress(self) -> list[StageProgress]:
        by_stage: dict[str, list[Task]] = defaultdict(list)
        for task in self.graph.tasks.values():
            by_stage[task.stage].append(task)
        work = {stage: self._work(tasks) for stage, tasks in by_stage.items()}
        with_models = {stage for stage, tasks in by_stage.items() if any(task.cost for task in tasks)}
        spent, done = (sum(work[stage][part] for stage in with_models) for part in (0, 1))
        stages = []
        for stage in sorted(by_stage, key=stage_order):
            tasks, (seconds, finished, left) = by_stage[stage], work[stage]
            # A stage that has not begun is judged by the model passes of those that have.
            rate = seconds / finished if finished else spent / done if done and stage in with_models else None
            presumed = self._presumed(tasks, rate) if rate else 0
            finished, left = finished + presumed, left - presumed
            counts = Counter(self.status[task.key] for task in tasks)
            at_once = max(1, min(self.slots.get(tasks[0].kind, 1), counts["pending"] + counts["running"]))
            eta = None if rate is None and left else (rate or 0) * left / at_once
            stages.append(StageProgress(stage, counts, finished / (finished + left) if left else 1.0, eta))
        return stages

    def _presumed(self, tasks: list[Task], rate: float) -> float:
        """The work of running tasks that do not say how far they are. It nears their size, and never reaches it."""
        silent = (each for each in tasks if self.status[each.key] == "running" and not self.partly_done.get(each.key))
        sizes = ((task.cost or 1.0, (time.monotonic() - self._started[task.key]) / rate) for task in silent)
        return sum(size * usual / math.hypot(size, usual) for size, usual in sizes)

    def _work(self, tasks: list[Task]) -> tuple[float, float, float]:
        """Seconds spent, the work that they did, and the work left."""
        seconds = finished = left = 0.0
        for task in tasks:
            status, size = self.status[task.key], task.cost or 1.0
            if status == "done":
                seconds, finished = seconds + self.outcomes[task.key].seconds, finished + size
            elif share := self.partly_done.get(task.key):
                seconds += time.monotonic() - self._started[task.key]
                finished, left = finished + share * size, left + (1 - share) * size
            elif status in ("pending", "running"):
                left += size
        return seconds, finished, left
