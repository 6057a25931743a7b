"""From a model's name to the function that builds its network. Nothing else knows which library that is from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed
from torch import Tensor, nn
from torchvision import models as torchvision_models

from workers.errors import InputError, suggest
from workers.models import bagnet, certifiable, cifar_resnets, fastnet  # noqa: F401  (they register with timm)
from workers.models.input_format import InputFormat
from workers.models.programs import PROGRAMS
from workers.models.transformers_models import build_transformer, current_keys

PAPER_MODELS = {
    "vit": "vit_base_patch16_224.augreg_in21k",
    "deit": "deit_base_patch16_224.fb_in1k",
    "bit": "resnetv2_50x1_bit.goog_in21k",
}
OF_THE_IMAGES = InputFormat(0, (0.0,), (1.0,))
"""For a network that says nothing of its input: the images at their own size, with pixels from 0 to 1."""
TORCHVISION = "torchvision/"
_FETCHING = ("pretrained", "checkpoint", "weights", "cache_dir", "features_only")
"""Arguments that start so make a library read files or download. They can come from a checkpoint, or from a guard."""

Builder = Callable[..., nn.Module]
"""`builder(num_classes, **arguments)` gives any module from normalised images to logits."""
State = Mapping[str, Tensor]


@dataclass(frozen=True)
class Architecture:
    """Only `build` is needed: the head, the keys and the output are found by looking at what it builds."""

    build: Builder
    takes: InputFormat
    """Where neither the options nor a checkpoint say otherwise."""
    input_arguments: Callable[[tuple[int, int], int], dict[str, Any]] = lambda shape, channels: {}
    """The arguments that tell `build` the input's height and width, and its channels."""
    published: Callable[..., State] | None = None
    """Downloads the pretrained weights, given the arguments."""
    tag: str | None = None
    """Which weights those are."""
    renamed: Callable[[State, nn.Module], State] | None = None
    """Gives a file's keys the names that the network has, where they differ."""
    is_timm: bool = False
    """Such networks return bare logits and take any memory layout, so they are run without being examined."""


def _harmless(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    if refused := [name for name in arguments if name.startswith(_FETCHING)]:
        raise InputError(f"`arguments` describe the network, and cannot include {refused[0]}")
    return arguments


def _timm(name: str) -> Architecture:
    config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()

    def build(num_classes: int | None, pretrained: bool, /, **arguments: Any) -> nn.Module:
        return timm.create_model(name, pretrained=pretrained, num_classes=num_classes, **_harmless(arguments))

    def input_arguments(shape: tuple[int, int], channels: int) -> dict[str, Any]:
        size = {"img_size": shape[0] if shape[0] == shape[1] else shape} if config.fixed_input_size else {}
        return size | ({"in_chans": 1} if channels == 1 else {})

    return Architecture(
        lambda num_classes, **arguments: build(num_classes, False, **arguments),
        InputFormat(config.input_size[-1], tuple(config.mean), tuple(config.std), config.interpolation),
        input_arguments,
        lambda **arguments: build(None, True, **arguments).state_dict(),
        config.tag,
        is_timm=True,
    )


def _without_auxiliary_heads(state: State, network: nn.Module) -> State:
    return {key: values for key, values in state.items() if not key.startswith(("aux1.", "aux2.", "AuxLogits."))}


def _torchvision(name: str) -> Architecture:
    weights = torchvision_models.get_model_weights(name).DEFAULT
    preset, is_inception = weights.transforms(), name in ("googlenet", "inception_v3")
    # The pretrained Inceptions turn ImageNet's statistics into these inside the network, with `transform_input`.
    mean, std = ((0.5,) * 3,) * 2 if is_inception else (tuple(preset.mean), tuple(preset.std))
    fixed = {"aux_logits": False, "init_weights": False} if is_inception else {}

    def build(num_classes: int, **arguments: Any) -> nn.Module:
        return torchvision_models.get_model(name, num_classes=num_classes, **fixed, **_harmless(arguments))

    return Architecture(
        build,
        InputFormat(preset.crop_size[0], mean, std, preset.interpolation.value),
        lambda shape, channels: {"image_size": shape[0]} if name.startswith("vit_") else {},
        lambda **_: torchvision_models.get_model(name, weights=weights).state_dict(),
        weights.name,
        _without_auxiliary_heads if is_inception else None,
    )


_OTHERS = {
    "transformers": Architecture(build_transformer, InputFormat(224, (0.5,), (0.5,)), renamed=current_keys),
    **dict.fromkeys(PROGRAMS, Architecture(lambda num_classes: nn.Identity(), OF_THE_IMAGES)),
}


@cache
def torchvision_names() -> list[str]:
    return [TORCHVISION + name for name in torchvision_models.list_models(torchvision_models)]


@cache
def _timm_names() -> frozenset[str]:
    return frozenset([*timm.list_pretrained(), *timm.list_models()])


def library_names() -> list[str]:
    return [*_timm_names(), *torchvision_names(), *_OTHERS]


@cache
def canonical_name(name: str) -> str:
    """A name that both libraries have is timm's, unless it starts with `torchvision/`."""
    lowered = name.lower().removeprefix("timm/")
    lowered = PAPER_MODELS.get(lowered, lowered)
    if lowered in _OTHERS or lowered in _timm_names() or ("." not in lowered and timm.is_model(lowered)):
        return lowered
    if (prefixed := TORCHVISION + lowered.removeprefix(TORCHVISION)) in torchvision_names():
        return prefixed
    raise ValueError(f"unknown model '{name}'. {suggest(name, library_names())}")


@cache
def architecture(name: str) -> Architecture:
    """Of a canonical name."""
    if name in _OTHERS:
        return _OTHERS[name]
    return _torchvision(name.removeprefix(TORCHVISION)) if name.startswith(TORCHVISION) else _timm(name)


@cache
def is_transformer(name: str) -> bool:
    if name == "transformers":
        return True
    network = without_values(lambda: architecture(name).build(2))
    return any(isinstance(module, PatchEmbed | nn.LayerNorm) for module in network.modules())


def without_values(build: Callable[[], nn.Module]) -> nn.Module:
    """A network that is only looked at. It costs no memory, unless its constructor computes with tensors."""
    with torch.random.fork_rng(devices=[]):
        try:
            with torch.device("meta"):
                return build()
        except (NotImplementedError, RuntimeError):
            return build().to("meta")
