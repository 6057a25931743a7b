"""Make a copy of a model forget what clean images do not teach: reset its touchiest filters, then distil it anew."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from workers.defenses.disturbances import disturbed, mixed
from workers.defenses.layers import by_position
from workers.fine_tuning import defenders_recipe
from workers.images import Images
from workers.models.classifier import Classifier
from workers.objectives import TrainingBatch
from workers.training import Training

MEASURED_IMAGES, BATCH_SIZE = 256, 32
IDLE_SHARE = 0.05
DISTURBED_SHARE, MIXED_SHARE = 0.375, 0.3125
TEMPERATURE, FEATURE_WEIGHT, LABEL_WEIGHT = 2.0, 2.0, 0.5
LR, USUAL_INPUTS = 0.004, 512
TINY = 1e-12


@dataclass
class _Activity:
    """Of a layer's filters, as parts of shape (images, filters)."""

    means: list[Tensor] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    variances: list[Tensor] = field(default_factory=list)
    squared_slopes: list[Tensor] = field(default_factory=list)
    """Of the logits against each filter's output."""

    def spread(self) -> Tensor:
        """On the median image, which poison among the images does not move."""
        means, variances = torch.cat(self.means), torch.cat(self.variances)
        return (variances + (means - means.quantile(0.5, dim=0)).square()).quantile(0.5, dim=0).sqrt() + TINY

    def slope(self) -> Tensor:
        return torch.cat(self.squared_slopes).mean(0).sqrt() + TINY


def _activities(model: Classifier, images: Images) -> dict[nn.Module, _Activity]:
    """Of the layers below the last that the logits depend on, in the order in which they run."""
    found: dict[nn.Module, _Activity] = {}

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        def positions(values: Tensor) -> Tensor:
            return by_position(values.detach().float(), len(values), isinstance(layer, nn.Conv2d))

        if output.requires_grad and output.ndim > 1 and output.numel():
            activity = found.setdefault(layer, _Activity())
            activity.inputs.append(positions(inputs[0]).mean(1))
            activity.means.append(positions(output).mean(1))
            activity.variances.append((positions(output) - activity.means[-1][:, None]).square().mean(1))
            output.register_hook(lambda slope: activity.squared_slopes.append(positions(slope).square().mean(1)))

    with ExitStack() as hooks:
        for layer in model.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and "weight" in layer._parameters and layer is not model.head:
                hooks.enter_context(layer.register_forward_hook(watch))
        for places in torch.arange(min(len(images), MEASURED_IMAGES)).split(BATCH_SIZE):
            logits = model(model.resize(images[places].pixels(model.device)))
            logits.backward(torch.randn_like(logits))
    model.zero_grad()
    return {layer: activity for layer, activity in found.items() if activity.squared_slopes}


def _along_the_mean(weight: Tensor, mean_input: Tensor) -> Tensor:
    """The least weights that give the same on the mean input, so that the layers after them keep their bias."""
    groups = mean_input.view(-1, weight.shape[1], *[1] * (weight.ndim - 2))
    mean, inner = (
        groups.repeat_interleave(len(weight) // len(groups), 0).expand_as(weight),
        tuple(range(1, weight.ndim)),
    )
    return mean * (weight * mean).sum(inner, keepdim=True) / (mean.square().sum(inner, keepdim=True) + TINY)


def reset_filters(model: Classifier, images: Images, share: float) -> None:
    """Reset the filters whose weights are largest for what they give on these images: they wait for something else.

    `share` go in the middle layers, and fewer towards the ends, where a reset costs most accuracy. In every layer,
    so do a few whose gain is highest for their effect on the logits.
    """
    activities = _activities(model, images)
    for depth, (layer, activity) in enumerate(activities.items()):
        weight, spread = layer.get_parameter("weight").detach(), activity.spread()
        gain = weight.flatten(1).norm(dim=1) / spread
        middle = math.sin(math.pi * (depth + 0.5) / len(activities)) ** 2
        for rank, part in (gain, share * middle), (gain / (spread * activity.slope()), min(share, IDLE_SHARE)):
            chosen = rank.topk(round(part * len(rank))).indices
            weight[chosen] = _along_the_mean(weight, torch.cat(activity.inputs).mean(0))[chosen]


def _unit(parameter: Tensor) -> Tensor:
    """What its steps are measured in. BatchNorm can magnify a small filter, and many inputs magnify a step."""
    if parameter.ndim < 2:
        return parameter.detach().square().mean().sqrt() + TINY
    sizes = parameter.detach().square().mean(tuple(range(1, parameter.ndim)), keepdim=True).sqrt()
    return sizes * min(1, math.sqrt(USUAL_INPUTS / parameter[0].numel())) + TINY


def _distillation_loss(
    teacher: Classifier, units: Mapping[str, Tensor], student: Classifier, batch: TrainingBatch
) -> Tensor:
    """The student is to give on a disturbed image what the teacher gives on the image itself."""
    count, pixels = len(batch.labels), batch.stored / 255
    changed, whole = math.ceil(DISTURBED_SHARE * count), count - int(MIXED_SHARE * count)
    pixels = torch.cat([pixels[:whole], mixed(pixels[whole:])])
    with torch.no_grad():
        wanted, wanted_features = teacher.with_features(teacher.resize(255 * pixels))
    shown = torch.cat([disturbed(pixels[:changed]), pixels[changed:]])
    weights = {name: student.get_parameter(name) * unit for name, unit in units.items()}
    # BatchNorm keeps the statistics of the whole training set, and dropout would only blur the copy.
    logits, features = student.eval().with_features(student.resize(255 * shown), weights)
    soft, wanted_soft = ((each / TEMPERATURE).log_softmax(1) for each in (logits, wanted))
    return (
        TEMPERATURE**2 * functional.kl_div(soft, wanted_soft, reduction="batchmean", log_target=True)
        + FEATURE_WEIGHT * functional.mse_loss(features, wanted_features) / (wanted_features.var() + TINY)
        + LABEL_WEIGHT * functional.cross_entropy(logits[:changed], batch.labels[:changed], label_smoothing=0.1)
    )


def forgetting(
    student: Classifier, teacher: Classifier, clean: Images, seed: int, reset: float, epochs: int, lr: float = LR
) -> Iterator[float]:
    """Changes `student`, a trainable copy of `teacher`, as it is iterated. Yields the share that is done."""
    adam = {"optimizer": "adamw", "momentum": 0.8, "weight_decay": 0.0, "schedule": "one_cycle", "lr": lr}
    recipe = defenders_recipe(teacher, clean, epochs=epochs, batch_size=BATCH_SIZE, crop_padding="reflect", **adam)
    units = {name: _unit(each) for name, each in student.named_parameters() if each.requires_grad and each.numel()}
    reset_filters(student, clean, reset)
    for name, unit in units.items():
        student.get_parameter(name).detach().div_(unit)
    training = Training(student, partial(_distillation_loss, teacher, units), recipe, clean, seed)
    yield from (step / training.steps for step in training)
    for name, unit in units.items():
        student.get_parameter(name).detach().mul_(unit)
