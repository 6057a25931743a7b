"""Use a module that belongs to the user, and hand it back as it was."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain
from typing import get_args

import torch
from torch import Tensor, nn

from workers.errors import InputError
from workers.models.catalogue import InputFormat
from workers.models.classifier import Classifier, evaluating
from workers.models.kernels import quickened, slow_layers
from workers.models.options import Precision
from workers.models.shortcuts import whole


class _OwnClassifier(Classifier):
    """Assumes less than a timm model allows: any float type, layers declared in any order, a wrapped output."""

    def __init__(self, network: nn.Module, input_format: InputFormat, precision: str) -> None:
        super().__init__(network, input_format, precision)
        floats = (tensor for tensor in chain(network.parameters(), network.buffers()) if tensor.is_floating_point())
        like = next(floats, self.mean)
        self.input_type = like.dtype
        self.mean, self.std = self.mean.to(like.device), self.std.to(like.device)
        self.layers_run: list[nn.Module] = []
        self.slow_layers = slow_layers(network)

    def normalise(self, pixels: Tensor) -> Tensor:
        return super().normalise(pixels).to(self.input_type).contiguous()

    def forward(self, pixels: Tensor) -> Tensor:
        with quickened(self.slow_layers):
            output = self._run(whole, pixels)
        logits = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(pixels) or logits.shape[1] < 2:
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"the model must return logits of shape (images, at least 2 classes), not {found}")
        return logits.float()

    def find_head(self) -> None:
        with ExitStack() as hooks:
            for layer in self.network.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda run, _: self.layers_run.append(run)))
            count_classes(self)

    def _head(self) -> nn.Module:
        return self.layers_run[-1]

    def _watching_head(self, run: Callable[[Tensor], Tensor], pixels: Tensor) -> tuple[Tensor, Tensor]:
        if self.layers_run:
            return super()._watching_head(run, pixels)
        logits = run(pixels)  # A scripted or functional model shows no layer, so its logits stand in for features.
        return logits, logits


def count_classes(model: Classifier) -> int:
    size = model.input_format.size
    with evaluating(model):
        try:
            return model(torch.zeros(2, 3, size, size, device=model.device)).shape[1]
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(f"the model cannot take RGB images of {size} px: {error}") from error


def _unwrapped(model: nn.Module) -> nn.Module:
    """Replicas and compiled graphs would not show their layers' inputs to a hook."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


def as_classifier(model: nn.Module, input_format: InputFormat | None, precision: str | None = None) -> Classifier:
    """A `Classifier` keeps its own format and precision, unless others are given."""
    shortcut = model.shortcut if isinstance(model, Classifier) else None
    if isinstance(model, Classifier):
        input_format, precision = input_format or model.input_format, precision or model.precision
        model = model.network
    model, precision = _unwrapped(model), precision or "float32"
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if input_format is None:
        raise InputError("say what the model takes: input_format=InputFormat(size, mean, std)")
    mean, std = (tuple(map(float, values)) for values in (input_format.mean, input_format.std))
    if input_format.size < 1 or {len(mean), len(std)} - {1, 3} or not all(value > 0 for value in std):
        raise InputError(f"{input_format} needs a positive size, and 1 or 3 means and positive deviations")
    if precision not in get_args(Precision):
        raise InputError(f"precision must be {' or '.join(get_args(Precision))}, not '{precision}'")
    classifier = _OwnClassifier(model, InputFormat(input_format.size, mean, std, input_format.interpolation), precision)
    classifier.shortcut = shortcut
    classifier.find_head()
    return classifier


def weights_digest(model: Classifier) -> str:
    """The same on any device and in any memory layout."""
    digest = hashlib.sha256()
    state = {key: value for key, value in model.network.state_dict().items() if not key.endswith("num_batches_tracked")}
    for key, value in sorted(state.items()):
        if isinstance(value, Tensor) and not value.is_quantized:
            digest.update(f"{key} {value.dtype} {tuple(value.shape)}".encode())
            digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(f"{key} {value!r}".encode())
    return digest.hexdigest()


def weights_stamp(model: Classifier) -> list[tuple[int, int]]:
    """Cheap, and changes when an optimiser or `load_state_dict` writes to the weights."""
    tensors = chain(model.network.parameters(), model.network.buffers())
    return [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
