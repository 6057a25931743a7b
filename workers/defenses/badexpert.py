"""BaDExpert (Xie et al., 2024)."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.func import functional_call

from workers.defenses.conformal import ConformalDetector
from workers.defenses.layers import check_layers_of, weighted_layers
from workers.disk_use import DiskUse
from workers.fine_tuning import copy_of, fine_tuning
from workers.images import Images
from workers.inference import Batch, Evidence, Fitted, Need, Probe, Record, accuracy
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.options import DatasetInfo
from workers.recipe import Rate
from workers.registry import register
from workers.training import under

BATCH_SIZE = 128
UNLEARNING_STEPS, TUNING_STEPS = 16, 160
"""The authors' one epoch and ten, of 2,000 images."""
RATES = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
MOST_ACCURACY_LEFT = 0.3
TINY = 1e-8


def _trained(model: Classifier, images: Images, steps: int, seed: int, **options: Any) -> Classifier:
    epochs = math.ceil(steps / math.ceil(len(images) / BATCH_SIZE))
    with copy_of(model) as twin:
        list(fine_tuning(twin, images, seed, epochs=epochs, batch_size=BATCH_SIZE, **options))
    return twin


class ExpertAndAuxiliary(Probe):
    """The probability of the image's label under a copy that has forgotten its task, and under a fine-tuned one."""

    needs_reference: ClassVar[bool] = True

    unlearning_lr: float | None
    lr: float
    steps: int

    def passes(self, trials: int) -> int:
        return 2

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        return 3 * (self.steps + len(RATES) * UNLEARNING_STEPS // 2) * min(count, BATCH_SIZE), DiskUse(models=2)

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        weighted_layers(model.network)
        mislabelled = replace(reference, labels=(reference.labels + 1) % model.class_count())
        adam = {"optimizer": "adamw", "weight_decay": 0.0, "schedule": "constant"}
        for rate in (self.unlearning_lr,) if self.unlearning_lr else RATES:
            expert = _trained(model, mislabelled, UNLEARNING_STEPS, seed, lr=rate, **adam)
            if accuracy(expert, reference) <= MOST_ACCURACY_LEFT:
                break
        twins = {"expert": expert, "auxiliary": _trained(model, reference, self.steps, seed, lr=self.lr)}
        states = ((name, twin.state_dict()) for name, twin in twins.items())
        return {f"{name}/{key}": part.cpu().contiguous() for name, state in states for key, part in state.items()}

    def observe(self, batch: Batch, trials: range) -> Record:
        def log_probability(name: str) -> Tensor:
            logits = functional_call(batch.model, under(f"{name}/", batch.fitted), batch.pixels, tie_weights=False)
            return logits.log_softmax(1).gather(1, batch.predictions)

        return {name: log_probability(name) for name in ("expert", "auxiliary")}


@register("badexpert")
class BadExpert(ConformalDetector):
    """Flag x when min(2 a / e, (1 - e) / (0.5 - a)) is low, for two probabilities of its label.

    e is that of an expert, a copy that has unlearnt clean images and keeps the backdoor. a is that of an auxiliary
    copy, which is fine-tuned on them and loses it.
    """

    unlearning_lr: PositiveFloat | None = None
    """Of Adam. By default the least, from 1e-6 to 0.01, that leaves the expert at most 30% clean accuracy."""
    lr: Rate = 0.1
    """Of the auxiliary copy's SGD, which falls on a cosine."""
    steps: Annotated[int, Field(ge=1, le=1_000_000)] = TUNING_STEPS
    """Of the auxiliary copy, in batches of 128, rounded up to whole epochs."""

    def probes(self) -> dict[str, Need]:
        return {"twins": Need(ExpertAndAuxiliary(unlearning_lr=self.unlearning_lr, lr=self.lr, steps=self.steps), 1)}

    def check(self, model: Model, info: DatasetInfo) -> None:
        super().check(model, info)
        check_layers_of(model, weighted_layers)

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        expert, auxiliary = (evidence["twins"][name][:, 0].double().exp() for name in ("expert", "auxiliary"))
        ratios = 2 * auxiliary / expert.clamp(min=TINY), (1 - expert) / (0.5 - auxiliary).clamp(min=TINY)
        return -torch.minimum(*ratios), {}
