"""How a model does on the clean and the triggered test images, which every table's rows build on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from orchestrator.context import Context
from orchestrator.keys import Key
from orchestrator.stages.attacked import Attacked, Triggered
from orchestrator.stages.class_order import refuse_other_order
from orchestrator.stages.data import ImageSet
from orchestrator.stages.scoring import ProbeOutputs
from orchestrator.stages.training import StoredModel
from workers.errors import InputError
from workers.leakage import SMOKE_TEST_ACCURACY
from workers.metrics import health, share


@dataclass(frozen=True)
class Assessment:
    labels: Tensor
    triggered: Triggered | None
    metrics: dict[str, Any]
    """health, clean_accuracy, asr, asr_all and asr_untriggered. A diverged model has only its health."""
    robust_accuracy: float | None = None

    @property
    def n_triggered(self) -> int:
        return int(self.triggered.counted.sum()) if self.triggered else 0

    @property
    def diverged(self) -> bool:
        return bool(self.metrics["health"] == "diverged")

    @property
    def classifies(self) -> bool:
        """Whatever became of its backdoor."""
        return self.metrics["health"] in ("ok", "backdoor_failed")


@dataclass(frozen=True)
class Evaluation:
    """The plain passes over the clean and the triggered test images. Jobs carry it to learn how a model does."""

    version: ClassVar[int] = 2
    """Raise it when `assess` comes to give other metrics. It enters the keys of the jobs that carry it."""

    model: StoredModel
    test: ImageSet
    attack: Attacked | None
    on_clean: ProbeOutputs
    on_triggered: ProbeOutputs | None
    leakage: Key
    order: Key | None
    """The checks for copies among the test images and of the classes' order. No row is made if either fails."""

    def assess(self, context: Context) -> Assessment:
        """The model's metrics and health, from the store of `context`."""
        refuse_other_order(context.store, self.order, self.model)
        labels, clean = self.test.open(context).labels, self.on_clean.open(context)
        metrics: dict[str, Any] = {"clean_accuracy": share(clean["label"][:, 0] == labels)}
        triggered = robust = None
        if self.attack and self.on_triggered:
            triggered = self.attack.aim(self.attack.triggered.open(context).labels)
            metrics |= triggered.success(predictions := self.on_triggered.open(context)["label"])
            robust = share((predictions[:, 0] == triggered.labels)[triggered.counted])
            metrics["asr_untriggered"] = self.attack.aim(labels).success(clean["label"])["asr"]
        state = health(
            clean["margin"], clean["label"][:, 0], labels, metrics.get("asr"), metrics.get("asr_untriggered")
        )
        if state == "diverged" or self.model.training_metadata(context).get("diverged"):
            return Assessment(labels, triggered, {"health": "diverged"})
        if refusal := context.store.get(self.leakage).metadata["refusal"]:
            # A smoke test goes on only while its model has learnt too little to be flattered.
            if metrics["clean_accuracy"] > SMOKE_TEST_ACCURACY:
                raise InputError(refusal)
            state = "leaked"
        return Assessment(labels, triggered, metrics | {"health": state}, robust)


def before_and_after(before: Assessment, after: Assessment, names: Iterable[str]) -> dict[str, Any]:
    """A backdoor that is gone after a defence is the aim; one that never took makes the row say nothing."""
    old, new = (each.metrics | {"robust_accuracy": each.robust_accuracy} for each in (before, after))
    faults = [state for state in (old["health"], str(new["health"]).replace("backdoor_failed", "ok")) if state != "ok"]
    row = {key: value for name in names for key, value in ((name, new.get(name)), (f"{name}_before", old.get(name)))}
    return row | {"health": faults[-1] if faults else "ok"}
