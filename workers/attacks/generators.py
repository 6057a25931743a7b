"""Networks that make a trigger from an image: how they are kept in a trigger, and trained beside a classifier."""

from collections.abc import Callable
from functools import cache
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from workers.attacks.base import Trigger
from workers.attacks.learnt import Attacker, Epochs, SurrogateAttack
from workers.models.options import Model
from workers.objectives import Objective
from workers.options import DatasetInfo
from workers.training import Training, under

Width = Annotated[int, Field(ge=2, le=256)]


def kept(name: str, network: nn.Module) -> Trigger:
    return {f"{name}/{key}": values.contiguous() for key, values in network.state_dict().items()}


@cache
def _skeleton(kind: Callable[..., nn.Module], *arguments: int) -> nn.Module:
    with torch.device("meta"):
        return kind(*arguments).eval()


def restored(trigger: Trigger, name: str, kind: Callable[..., nn.Module], *arguments: int) -> Callable[..., Tensor]:
    """`kind(*arguments)` in evaluation mode, with the weights that were `kept` under this name."""
    network, weights = _skeleton(kind, *arguments), under(f"{name}/", trigger)
    return lambda *inputs: torch.func.functional_call(network, weights, inputs)


def placed(network: nn.Module, attacker: Attacker) -> nn.Module:
    return network.to(attacker.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class JointAttack(SurrogateAttack):
    """Its generator is trained together with the surrogate, and then frozen for the victims."""

    surrogate_epochs: Epochs = 8
    """Epochs in which the generator and the surrogate are trained together."""
    redraw: bool = True
    """Choose the poison and cover images afresh in each epoch. Without that, it is not the authors' attack."""

    def surrogate_model(self, shape: tuple[int, int]) -> Model:
        return super().surrogate_model(shape).model_copy(update={"epochs": 0})

    def learning_passes(self, info: DatasetInfo) -> int:
        return 3 * self.surrogate_epochs * info.train_size // 2

    def train_jointly(self, attacker: Attacker, objective: Objective, optimiser: torch.optim.Optimizer) -> None:
        """`optimiser` has the generator's parameters, and its rate falls linearly."""
        assert attacker.surrogate
        recipe = super().surrogate_model(attacker.train.shape)
        recipe = recipe if attacker.mirrors else recipe.without_flips()
        training = Training(attacker.surrogate, objective, recipe, attacker.train, attacker.seed)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, training.steps)
        for step in training:
            attacker.report(step / training.steps)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
