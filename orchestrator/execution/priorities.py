"""The order in which ready tasks start."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.graph import Task


def _chain_costs(tasks: Mapping[str, Task], dependents: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """For each task, the cost of the costliest chain that starts with it."""
    waiting = {key: len(dependents[key]) for key in tasks}
    order = [key for key, count in waiting.items() if not count]
    chains: dict[str, float] = {}
    for key in order:
        chains[key] = tasks[key].cost + max((chains[later] for later in dependents[key]), default=0.0)
        for earlier in tasks[key].awaits:
            if earlier in waiting:
                waiting[earlier] -= 1
                if not waiting[earlier]:
                    order.append(earlier)
    return chains


def ranks(tasks: Mapping[str, Task], dependents: Mapping[str, Sequence[str]], on_gpus: bool) -> dict[str, int]:
    """Lowest first.

    Tasks that read the user's files lead, so that bad input shows before any training. The other tasks that run no
    model follow, being brief; but on GPUs light ones come last, or they could take the core that a GPU waits for.
    Then come the longest chains, with the tasks that load one model side by side so that workers keep it loaded.
    """
    chains = _chain_costs(tasks, dependents)
    of_model: dict[str, float] = defaultdict(float)
    for key, task in tasks.items():
        of_model[task.model] = max(of_model[task.model], chains[key])
    tiers = {"prepare": 0, "light": 2 if on_gpus else 0}

    def urgency(key: str) -> tuple[bool, int, float, str, float]:
        task = tasks[key]
        chain = of_model[task.model] if task.model else chains[key]
        return task.reads is None, tiers.get(task.kind, 1), -chain, task.model, -chains[key]

    return {key: rank for rank, key in enumerate(sorted(tasks, key=urgency))}
