"""The same arithmetic through quicker CPU kernels. Results differ only by the order in which sums are rounded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from workers.precision import Precision

HAS_QUICKER_PRODUCTS = (
    torch.backends.mkl.is_available()
    and torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
"""PyTorch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it on all."""
MOST_KERNEL_WEIGHTS_PER_PIXEL = 50
"""Of a batch, for channels-last training to pay. ResNet18 in batches of 32 passes it below 84 px."""


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        of_inputs, of_weight, of_bias = context.needs_input_grad
        rows = gradient.reshape(-1, weight.shape[0])
        # oneDNN's product has no derivative, which a gradient of this gradient needs.
        product = functional.linear if torch.is_grad_enabled() else _product
        return (
            product(gradient, weight.T) if of_inputs else None,
            product(rows.T, inputs.reshape(-1, weight.shape[1]).contiguous().T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_float32 = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        # Inductor takes the oneDNN operator only with constant weights. A wrong shape gets torch's own message.
        if not is_float32 or input.shape[-1] != self.in_features or torch.compiler.is_compiling():
            return super().forward(input)
        if torch.is_grad_enabled():
            return _Affine.apply(input, self.weight, self.bias)
        return _product(input, self.weight, self.bias)


class ProductsInFloat32(TorchFunctionMode):
    """For a CPU that only emulates bfloat16, whose matrix products are then many times slower."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.addmm, Tensor.matmul) and args[0].is_cpu and args[0].dtype == torch.bfloat16:
            return function(*(each.float() for each in args), **kwargs or {}).bfloat16()
        return function(*args, **kwargs or {})


def _is_plain(weight: Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.is_cpu and weight.layout == torch.strided and weight.is_contiguous()


def slow_layers(network: nn.Module) -> list[nn.Linear]:
    """Those that `OneDnnLinear` can stand in for."""
    layers = [module for module in network.modules() if HAS_QUICKER_PRODUCTS and type(module) is nn.Linear]
    return [layer for layer in layers if _is_plain(layer.weight)]


@contextmanager
def quickened(layers: list[nn.Linear]) -> Iterator[None]:
    """For a network that must be handed back as it was."""
    try:
        _recast(layers, OneDnnLinear)
        yield
    finally:
        _recast(layers, nn.Linear)


def _recast(layers: list[nn.Linear], kind: type[nn.Linear]) -> None:
    for layer in layers:
        object.__setattr__(layer, "__class__", kind)


def use_quick_cpu_kernels(network: nn.Module, precision: Precision) -> None:
    if precision == "float32":
        _recast(slow_layers(network), OneDnnLinear)
        return
    # PyTorch's fused CPU attention is slower in bfloat16 than the matrix products that it replaces.
    for module in network.modules():
        if getattr(module, "fused_attn", False):
            vars(module)["fused_attn"] = False


def lay_out_for_training(network: nn.Module, batch_pixels: int) -> None:
    """Channels-last spares the CPU a copy of each activation, and costs it one of each kernel's gradient."""
    strided = sum(weight.numel() for weight in network.parameters() if weight.is_cpu and not weight.is_contiguous())
    if strided > MOST_KERNEL_WEIGHTS_PER_PIXEL * batch_pixels:
        network.to(memory_format=torch.contiguous_format)
