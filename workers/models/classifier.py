"""A network with its resizing, normalisation and precision: the one form in which the rest of the code sees it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from workers.errors import InputError
from workers.models.input_format import InputFormat
from workers.models.shortcuts import Route, whole
from workers.models.small_field import SmallField

ROUNDING = {"float32": 2**-13, "tensorfloat32": 2**-7, "bfloat16": 2**-4}
"""The change in the gap between two logits that a certificate must survive, as a share of the largest logit.

The same view can round differently in another batch, and the proofs assume that it gives the same prediction.
"""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each submodule has its own mode again, frozen ones included."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def is_out_of_memory(error: Exception) -> bool:
    """The CPU's allocator and Apple's raise a plain RuntimeError."""
    words = ("can't allocate memory", "not enough memory", "MPS backend out of memory")
    return isinstance(error, torch.OutOfMemoryError) or any(each in str(error) for each in words)


class Classifier(nn.Module):
    """Maps RGB pixels from 0 to 1, at the network's input size, to float32 logits."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, input_format: InputFormat, precision: str = "float32", shortcut: Route | None = None
    ) -> None:
        """Wrap a `network` that takes its `input_format`, to compute in `precision`.

        `shortcut` is a quicker way through it, for `logits_only`.
        """
        super().__init__()
        self.network = network
        self.input_format = input_format
        self.precision = precision
        self.shortcut = shortcut
        self.passes = 0
        """Images that have gone through the network."""
        self._cells: tuple[int, int] | None = None
        self.verified: set[str] = set()
        """The checks of its behaviour that it has passed, so that each is made once."""
        for name, values in ("mean", torch.tensor(input_format.mean)), ("std", torch.tensor(input_format.std)):
            values = values.mean() if input_format.channels == 1 else values
            self.register_buffer(name, values.view(1, -1, 1, 1), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def arithmetic(self) -> str:
        """The coarsest rounding that a pass may meet. A user's own module may hold 16-bit weights."""
        if any(parameter.dtype in (torch.bfloat16, torch.float16) for parameter in self.parameters()):
            return "bfloat16"
        # TensorFloat-32 is PyTorch's default for convolutions on a GPU.
        return "tensorfloat32" if self.precision == "float32" and self.device.type == "cuda" else self.precision

    def resize(self, stored: Tensor) -> Tensor:
        """The `stored` images, from 0 to 255, as pixels from 0 to 1 at the network's input size."""
        pixels, shape = stored.float() / 255, self.input_format.shape
        if pixels.shape[2:] == shape:
            return pixels
        mode = "bilinear" if self.input_format.interpolation == "bilinear" else "bicubic"
        return functional.interpolate(pixels, shape, mode=mode, antialias=True).clamp_(0, 1)

    def normalise(self, pixels: Tensor) -> Tensor:
        """`pixels` from 0 to 1 as the network takes them."""
        if self.input_format.channels == 1:
            # Pillow's weights, in a form that leaves grey pixels exactly as they are.
            red, green, blue = pixels.split(1, dim=1)
            pixels = green + 0.299 * (red - green) + 0.114 * (blue - green)
        return (pixels - self.mean) / self.std

    def blank(self, count: int = 1) -> Tensor:
        """`count` black images, to learn shapes by."""
        return torch.zeros(count, 3, *self.input_format.shape, device=self.device)

    def class_count(self) -> int:
        """The number of logits."""
        with evaluating(self):
            return self(self.blank()).shape[1]

    def autocast(self) -> torch.autocast:
        """The context in which the network computes in its precision."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16")

    def through(self, route: Route, pixels: Tensor) -> Any:
        """What `route` makes of the network and the normalised `pixels`, counted as their pass."""
        self.passes += len(pixels)
        with self.autocast():
            return route(self.network, self.normalise(pixels))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.through(whole, pixels).float()

    def logits_only(self, pixels: Tensor) -> Tensor:
        """The logits of `pixels`, sooner. Hooks on the layers may be passed by, or see only part of their input."""
        return self.through(self.shortcut, pixels).float() if self.shortcut else self(pixels)

    @property
    def small_field(self) -> SmallField:
        if not isinstance(self.network, SmallField):
            raise InputError(
                "the model has no bounded receptive field. Use a BagNet, give a ViT `group_cols` or `group_rows`, "
                "or wrap your own module in DeclaredField"
            )
        return self.network

    def local_logits(self, pixels: Tensor) -> Tensor:
        """A small-field network's map for `pixels`: float32, of shape (images, classes, rows, columns)."""
        self.passes += len(pixels)
        with self.autocast():
            return self._local_logits(pixels).float()

    def _local_logits(self, pixels: Tensor) -> Tensor:
        return self.small_field.local_logits(self.normalise(pixels))

    @torch.no_grad()
    def cells(self) -> tuple[int, int]:
        """Rows and columns of the local logits."""
        if self._cells is None:
            local = self._local_logits(self.blank())
            self._cells = local.shape[2], local.shape[3]
        return self._cells

    def with_features(self, pixels: Tensor, weights: Mapping[str, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """The logits of `pixels`, and the last linear layer's input, under any other `weights`."""
        return self._watching_head(partial(functional_call, self, dict(weights)) if weights else self, pixels)

    def plain_pass(self, pixels: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """As `with_features`, with whatever the network adds to its plain record, of shape (images, 1, ...).

        A network adds to it by naming, as `plain_pass_hook = "module:function"`, a function that stands in for this
        method. A name needs no earlier import, so every process stores the same record under the same key.

        `pixels` run from 0 to 1.
        """
        if hook := getattr(self.network, "plain_pass_hook", None):
            return resolve_name(hook)(self, pixels)
        return *self.with_features(pixels), {}

    def local_logits_with_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The local logits of `pixels`, and their features."""
        return self._watching_head(self.local_logits, pixels)

    def _watching_head(self, run: Callable[[Tensor], Tensor], pixels: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        hook = self.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        try:
            logits = run(pixels)
        finally:
            hook.remove()
        features = seen[-1].float()
        return logits, features if features.ndim == 2 else self._pool(features)

    @property
    def head(self) -> nn.Module:
        """The last linear or convolutional layer."""
        heads = [module for module in self.network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
        if not heads:
            raise InputError("the model has no linear or convolutional layer to take features from")
        return heads[-1]

    @property
    def head_weight(self) -> Tensor:
        """Of the last linear layer, as (classes, features)."""
        return self.head.get_parameter("weight").detach().flatten(1)

    def _pool(self, features: Tensor) -> Tensor:
        channels_first = features if isinstance(self.head, nn.Conv2d) else features.movedim(-1, 1)
        return channels_first.flatten(2).mean(2)
