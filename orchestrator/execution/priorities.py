"""The order in which ready tasks start."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.graph import Task


def _chain_costs(tasks: Mapping[str, Task], dependents: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """For each task, the cost of the dearest chain that starts with it."""
    waiting = {key: len(dependents[key]) for key in tasks}
    order = [key for key, count in waiting.items() if not count]
    chains: dict[str, float] = {}
    for key in order:
        chains[key] = tasks[key].cost + max((chains[later] for later in dependents[key]), default=0.0)
        for earlier in tasks[key].inputs:
            if earlier in waiting:
                waiting[earlier] -= 1
                if not waiting[earlier]:
                    order.append(earlier)
    return chains


def ranks(tasks: Mapping[str, Task], dependents: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Lowest first.

    Tasks that read the user's files lead, so that bad input shows before any training. The other tasks that run no
    model follow: they are brief, and finish rows. Then come the longest chains, with each model's tasks side by side
    so that workers keep it loaded.
    """
    chains = _chain_costs(tasks, dependents)
    of_model: dict[str, float] = defaultdict(float)
    for key, task in tasks.items():
        of_model[task.model or key] = max(of_model[task.model or key], chains[key])

    def urgency(key: str) -> tuple[bool, bool, float, str, float]:
        task = tasks[key]
        group = task.model or key
        return task.reads is None, task.kind not in ("prepare", "light"), -of_model[group], group, -chains[key]

    return {key: rank for rank, key in enumerate(sorted(tasks, key=urgency))}
