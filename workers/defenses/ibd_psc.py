"""IBD-PSC (Hou et al., 2024)."""

import math
from contextlib import ExitStack
from functools import cache
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from workers.defenses.conformal import ConformalDetector
from workers.defenses.layers import check_layers_of, norm_layers
from workers.disk_use import DiskUse
from workers.errors import InputError
from workers.images import Images
from workers.inference import Batch, Evidence, Fitted, Need, Probe, Record, log_odds, measure
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.options import DatasetInfo
from workers.registry import register

MODELS = 5
ERROR_RATE = 0.6
CLEAN_IMAGES = 100
FACTORS = (1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 10.0)
"""The paper's 1.5 was chosen for BatchNorm. LayerNorm undoes much of an earlier layer's scaling, and may need more."""

LayerOrder = Literal["run", "declared"]


@torch.no_grad()
def running_order(model: Classifier) -> list[int]:
    """The places in `norm_layers` of those that run, in the order in which each last does."""
    calls: list[int] = []
    with ExitStack() as hooks:
        for place, (_, module) in enumerate(norm_layers(model)):
            hooks.enter_context(module.register_forward_pre_hook(lambda *_, place=place: calls.append(place)))
        model(model.blank(2))
    if not calls:
        raise InputError("ibd_psc scales normalisation layers, and this model runs none")
    return list(dict.fromkeys(reversed(calls)))[::-1]


def amplified(model: Classifier, pixels: Tensor, places: list[int], factor: float) -> Tensor:
    """The logits with the scale and shift of the norm layers at `places` multiplied by `factor`."""
    layers = norm_layers(model)
    scaled = {
        name: parameter * factor
        for prefix, module in (layers[place] for place in places)
        for name, parameter in module.named_parameters(prefix, recurse=False)
    }
    return functional_call(model, scaled, (pixels,))


class _Errors(Probe):
    places: tuple[int, ...]
    factor: float

    def observe(self, batch: Batch, trials: range) -> Record:
        logits = amplified(batch.model, batch.pixels, list(self.places), self.factor)
        return {"wrong": (logits.argmax(1) != batch.labels)[:, None]}


class AmplifyNorms(Probe):
    """Trial t scales the last k + `extra_layers` + t norm layers, k being the least at which clean error passes 0.6.

    It records the log odds of the image's label, since its probability is 1 in float32 once they pass 17.
    """

    version: ClassVar[int] = 2
    needs_reference: ClassVar[bool] = True

    factor: float | None = None
    layer_order: LayerOrder = "run"
    extra_layers: int = 1

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        return 10 * min(count, CLEAN_IMAGES), DiskUse()

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        order = running_order(model) if self.layer_order == "run" else list(range(len(norm_layers(model))))

        @cache
        def breaks(layers: int, factor: float) -> bool:
            probe = _Errors(places=tuple(order[-layers:]), factor=factor)
            wrong = measure(model, reference[:CLEAN_IMAGES], probe, range(1), seed)["wrong"]
            return bool(wrong.double().mean() > ERROR_RATE)

        # The authors try one factor at every depth. A greater one must leave room for five different models.
        first, *greater = (self.factor,) if self.factor else FACTORS
        most = max(1, len(order) - MODELS + 1 - self.extra_layers)
        layers, factor = next((layers for layers in range(1, len(order)) if breaks(layers, first)), None), first
        if layers is None:
            factor = next((each for each in greater if breaks(most, each)), self.factor or FACTORS[-1])
            layers = next((layers for layers in range(1, most) if breaks(layers, factor)), most)
        fitted = {"layers": torch.tensor(layers), "factor": torch.tensor(factor, dtype=torch.float32)}
        return fitted | ({"order": torch.tensor(order)} if self.layer_order == "run" else {})

    def observe(self, batch: Batch, trials: range) -> Record:
        fitted = batch.fitted_on_host
        order = fitted["order"].tolist() if self.layer_order == "run" else list(range(len(norm_layers(batch.model))))
        first, factor = int(fitted["layers"]) + self.extra_layers, float(fitted["factor"])
        logits = torch.stack([amplified(batch.model, batch.pixels, order[-first - t :], factor) for t in trials], dim=1)
        return {"log_odds": log_odds(logits, batch.predictions)}


@register("ibd_psc")
class IbdPsc(ConformalDetector):
    """Flag x when PSC(x), the mean probability of x's label under five models with amplified norm layers, is high."""

    version: ClassVar[int] = 2

    factor: Annotated[float, Field(gt=1)] | None = None
    """What scale and shift are multiplied by. By default the least, from the paper's 1.5 up, that breaks the model."""
    layer_order: LayerOrder = "run"
    """Whether the last layers are those that run last, or those that the module declares last."""
    extra_layers: Annotated[int, Field(ge=0, le=1)] = 1
    """If k layers break the model, 1 scales k + 1 to k + 5 of them, as the authors' code does, and 0 k to k + 4."""
    log_odds: bool = True
    """Score log(PSC / (1 - PSC)), which orders images as PSC does. PSC itself rounds to 1 for many."""

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.fixed_threshold is not None and not 0 < self.fixed_threshold < 1:
            raise ValueError("fixed_threshold is a probability, between 0 and 1")
        return self

    def probes(self) -> dict[str, Need]:
        probe = AmplifyNorms(factor=self.factor, layer_order=self.layer_order, extra_layers=self.extra_layers)
        return {"norms": Need(probe, MODELS)}

    def check(self, model: Model, info: DatasetInfo) -> None:
        super().check(model, info)
        check_layers_of(model, norm_layers)

    def score(self, evidence: Evidence, fitted: Fitted) -> tuple[Tensor, dict[str, Tensor]]:
        odds = evidence["norms"]["log_odds"]
        if not self.log_odds:
            return odds.sigmoid().double().mean(1), {}
        kept, lost = (functional.logsigmoid(side.double()).logsumexp(1) for side in (odds, -odds))
        return kept - lost, {}

    def highest_score(self, fitted: Fitted) -> float:
        return math.inf if self.log_odds else 1.0

    def as_score(self, fixed_threshold: float) -> float:
        return math.log(fixed_threshold / (1 - fixed_threshold)) if self.log_odds else fixed_threshold
