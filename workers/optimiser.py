"""The optimiser and the learning rate that a recipe asks for."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from timm.optim import param_groups_weight_decay
from torch import Tensor, nn

from workers.devices import local_hardware
from workers.models.kernels import ProductsInFloat32
from workers.recipe import Recipe

WARM_UP_SHARE = 0.15
MAX_GRADIENT_NORM = 1.0
NORM_EPSILON = 1e-6
NEWTON_SCHULZ_STEPS = 3


def one_cycle(progress: float) -> float:
    """A linear rise, then a cosine fall."""
    if progress < WARM_UP_SHARE:
        return progress / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


SCHEDULES: dict[str, Callable[[float], float]] = {
    "one_cycle": one_cycle,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
    "step": lambda progress: 0.1 ** ((progress > 0.5) + (progress > 0.75)),
    "constant": lambda progress: 1.0,
}
"""The share of the peak learning rate, by the share of the training that is done."""


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    return recipe.lr * SCHEDULES[recipe.schedule]((step + 0.5) / steps)


def _in_memory_order(values: Tensor, parameter: Tensor) -> Tensor:
    """The fused optimisers would copy each channels-last tensor in and out, at twice the cost of their update."""
    return values if parameter.is_contiguous() else values.movedim(1, -1)


class Optimiser:
    """torch's optimisers, working on views of the parameters."""

    def __init__(self, recipe: Recipe, network: nn.Module) -> None:
        self._parameters: list[Tensor] = []
        self._views: list[Tensor] = []
        self._is_clipped = recipe.optimizer == "adamw"
        self._parts = list(self._parts_of(recipe, network))

    def _viewed(self, parameters: list[Tensor], flat: bool = False) -> list[Tensor]:
        views = [_in_memory_order(each.detach(), each) for each in parameters]
        views = [each.view(len(each), -1) if flat else each for each in views]
        self._parameters += parameters
        self._views += views
        return views

    def _parts_of(self, recipe: Recipe, network: nn.Module) -> Iterator[torch.optim.Optimizer]:
        shared: dict[str, Any] = {"momentum": recipe.momentum, "weight_decay": recipe.weight_decay}
        if recipe.optimizer == "sgd":
            trained = self._viewed([each for each in network.parameters() if each.requires_grad])
            yield torch.optim.SGD(trained, **shared)
            return
        layers = [each for each in network.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
        hidden = dict.fromkeys(each.weight for each in layers[:-1] if each.weight.requires_grad)
        hidden = hidden if recipe.optimizer == "muon" else {}
        if hidden:
            # Its steps are scaled to be as large as AdamW's, so that one rate and one decay serve both.
            views = self._viewed(list(hidden), flat=True)
            yield torch.optim.Muon(views, ns_steps=NEWTON_SCHULZ_STEPS, adjust_lr_fn="match_rms_adamw", **shared)
        # Stored checkpoints number their moments with the matrices first.
        groups = param_groups_weight_decay(network, recipe.weight_decay)[::-1]
        for group in groups:
            group["params"] = self._viewed([each for each in group["params"] if each not in hidden])
        yield torch.optim.AdamW(groups, betas=(recipe.momentum if self._is_clipped else 0.9, 0.999), fused=True)

    def descend(self, loss: Tensor, lr: float) -> None:
        loss.backward()
        for parameter, view in zip(self._parameters, self._views, strict=True):
            if parameter.grad is not None:
                view.grad, parameter.grad = _in_memory_order(parameter.grad, parameter).reshape(view.shape), None
        if self._is_clipped:
            norm = nn.utils.get_total_norm([view.grad for view in self._views if view.grad is not None], foreach=True)
            # The fused update divides gradients by this on its way, as it does for a GradScaler.
            vars(self._parts[0])["grad_scale"] = ((norm + NORM_EPSILON) / MAX_GRADIENT_NORM).clamp(min=1).float()
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = lr
            is_emulated = isinstance(part, torch.optim.Muon) and loss.is_cpu and not local_hardware().cpu_bfloat16
            with ProductsInFloat32() if is_emulated else nullcontext():
                part.step()
            part.zero_grad()

    def _state_of(self, view: Tensor) -> dict[str, Tensor]:
        (owner,) = (p for p in self._parts if any(each is view for group in p.param_groups for each in group["params"]))
        return owner.state[view]

    def snapshot(self) -> dict[str, Tensor]:
        """Moments have their parameters' shapes, since a run may resume on a device with another layout."""
        state = {}
        for index, (parameter, view) in enumerate(zip(self._parameters, self._views, strict=True)):
            for name, value in self._state_of(view).items():
                if name != "step":
                    value = value.reshape(_in_memory_order(parameter, parameter).shape)
                    value = value if parameter.is_contiguous() else value.movedim(-1, 1)
                state[f"{index}/{name}"] = value
        return state

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        for key, value in snapshot.items():
            index, name = key.split("/")
            parameter, view = self._parameters[int(index)], self._views[int(index)]
            ordered = value if name == "step" else _in_memory_order(value, parameter).reshape(view.shape)
            self._state_of(view)[name] = ordered.to(view.device, memory_format=torch.contiguous_format, copy=True)
