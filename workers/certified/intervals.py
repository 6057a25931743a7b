"""Interval bound propagation through a plain sequence of layers, for one square of free pixels."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from workers.certified.masks import rectangles
from workers.errors import InputError
from workers.models.classifier import Classifier
from workers.models.kernels import OneDnnLinear

MONOTONE = (nn.ReLU, nn.Flatten, nn.Identity, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)
"""Layers whose outputs never fall as an input rises."""
LINEAR = (nn.Linear, OneDnnLinear)


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for layer in module:
            yield from _flattened(layer)
    else:
        yield module


def layers_of(network: nn.Module) -> list[nn.Module]:
    """Types must match exactly, since a subclass may compute anything."""
    layers = list(_flattened(network))
    for layer in layers:
        if type(layer) not in (*MONOTONE, *LINEAR, nn.Conv2d):
            raise InputError(
                "interval bounds need a `Sequential` of convolutions, ReLUs, pooling and linear layers, such as "
                f"interval_cnn, and cannot pass through {type(layer).__name__}"
            )
    if type(layers[-1]) not in LINEAR or layers[-1].out_features == 1:
        raise InputError("interval bounds need a network that ends in a linear layer with an output for each class")
    if any(each._forward_hooks or each._forward_pre_hooks for each in network.modules()):
        raise InputError("interval bounds cannot follow what a network's hooks do")
    return layers


def _through(layer: nn.Module, centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(layer, nn.Conv2d):
        return layer(centre), layer._conv_forward(radius, layer.weight.abs(), None)
    if isinstance(layer, nn.Linear):
        return layer(centre), functional.linear(radius, layer.weight.abs())
    low, high = layer(centre - radius), layer(centre + radius)
    return (high + low) / 2, (high - low) / 2


def least_margins(
    model: Classifier, pixels: Tensor, labels: Tensor, corners: Tensor, side: int, reach: float = 1
) -> tuple[Tensor, Tensor]:
    """Lower bounds on each label's lead over each class, under any patch at its corner; and a bound on the logits.

    With a `reach` below 1, a pixel can go only that share of the way to black or white.
    """
    free = reach * rectangles(corners, (side, side), pixels.shape[2:])
    low, high = model.normalise(pixels * (1 - free)), model.normalise(pixels + free * (1 - pixels))
    centre, radius, (*layers, head) = (high + low) / 2, (high - low) / 2, layers_of(model.network)
    model.passes += 2 * len(pixels)
    for layer in layers:
        centre, radius = _through(layer, centre, radius)
    # Bounding each difference of logits at once is tighter than bounding each logit.
    logits, spread = _through(head, centre, radius)
    assert isinstance(head, nn.Linear)
    gaps = torch.einsum("ncf,nf->nc", (head.weight[labels][:, None] - head.weight).abs(), radius)
    return logits.gather(1, labels[:, None]) - logits - gaps, (logits.abs() + spread).amax(1, keepdim=True)
