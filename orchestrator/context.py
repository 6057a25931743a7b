"""What a job is given as it runs."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from orchestrator.spec.resources import Resources
from orchestrator.storage.store import Store
from workers.models.classifier import Classifier
from workers.plugins.bundle import Bundle

MODELS_KEPT = 2
SECONDS_BETWEEN_REPORTS = 1.0

_loaded: OrderedDict[tuple[str, str, torch.device, bool], Classifier] = OrderedDict()


def drop_loaded_models() -> None:
    _loaded.clear()


@dataclass
class Context:
    """What a job is given."""

    key: str
    store: Store
    resources: Resources
    device: torch.device
    gpus: tuple[torch.device, ...] = ()
    """All that the task has, if that is more than `device`."""
    on_progress: Callable[[float], None] = lambda share: None
    code: Bundle = field(default_factory=Bundle)
    """The plug-ins, where this process has them from their own files and not from a sweep's copy."""
    _models: list[Classifier] = field(default_factory=list)
    _reported_at: float = 0.0

    @property
    def devices(self) -> tuple[torch.device, ...]:
        """One for each rank of a training."""
        own = self.gpus or (self.device,)
        return tuple(own[rank % len(own)] for rank in range(self.resources.ranks or len(own)))

    @property
    def forward_images(self) -> int:
        return sum(model.passes for model in self._models)

    def counting(self, model: Classifier) -> Classifier:
        """Return `model`, whose passes from now on count towards this task's."""
        if model not in self._models:
            model.passes = 0
            self._models.append(model)
        return model

    def reuse(self, key: str, load: Callable[[], Classifier]) -> Classifier:
        # The store is part of the name because two stores can hold one key with different rounding.
        """The model of this `key` if the worker still has it, and otherwise what `load` gives."""
        name = (str(self.store.root), key, self.device, self.resources.compile)
        if name not in _loaded:
            while len(_loaded) >= MODELS_KEPT:
                _loaded.popitem(last=False)
            _loaded[name] = load()
        _loaded.move_to_end(name)
        return self.counting(_loaded[name])

    def report(self, share_done: float) -> None:
        """Say how far the task is: `share_done` runs from 0 to 1."""
        if time.monotonic() - self._reported_at >= SECONDS_BETWEEN_REPORTS:
            self._reported_at = time.monotonic()
            self.on_progress(share_done)
