"""How fast a network runs here, found in a moment."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from workers.inference import default_batch_size
from workers.models.build import outline, untrained
from workers.models.classifier import Classifier
from workers.models.kernels import use_quick_cpu_kernels
from workers.models.options import Model
from workers.precision import Precision

SECONDS_TIMED = 0.06
MOST_FLOPS_TIMED = 1e9
"""On a CPU, a costlier network is judged by its arithmetic: one emulated bfloat16 pass can take half a minute."""
SHARE_IN_PRODUCTS = 0.8
"""Of a large network's time, the rest being its norms, activations and copies."""
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Speed:
    seconds_per_pass: float
    """For one image, on one core or one GPU."""
    weight_bytes: int
    feature_bytes: int


def _seconds_each(work: Callable[[int], torch.Tensor], most: int, device: torch.device) -> float:
    # Other programs do not lengthen a thread's own time.
    clock, count = time.thread_time if device.type == "cpu" else time.perf_counter, 1

    def seconds() -> float:
        began = clock()
        work(count).cpu()
        return clock() - began

    seconds()  # The first passes of a size also choose kernels and claim memory.
    while (taken := seconds()) < SECONDS_TIMED and count < most:
        count = min(4 * count, most)
    return min([taken, *(seconds() for _ in range(2 * (count > 1)))]) / count


@cache
def _seconds_per_flop(is_convolution: bool, precision: Precision) -> float:
    layer = nn.Conv2d(64, 64, 3, padding=1) if is_convolution else nn.Linear(384, 768)
    use_quick_cpu_kernels(layer, precision)

    def work(count: int) -> torch.Tensor:
        maps = torch.zeros(count, 14, 14, layer.weight.shape[1])
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return layer(maps.movedim(3, 1) if is_convolution else maps)

    return _seconds_each(work, 16, CPU) / (2 * 14 * 14 * layer.weight.numel())


def _speed(model: Classifier, seconds: float, features: torch.Tensor) -> Speed:
    return Speed(seconds, sum(each.nbytes for each in model.state_dict().values()), 4 * features.numel())


def flops_by_operation(model: Classifier) -> dict[str, int]:
    """Of one image's pass, by PyTorch's counter."""
    with FlopCounterMode(display=False) as counter:
        model.network(model.normalise(model.blank()))
    return {str(kind): count for kind, count in counter.get_flop_counts().get("Global", {}).items()}


def _by_arithmetic(options: Model, class_count: int) -> Speed | None:
    model = outline(options.model_copy(update={"precision": "float32"}), class_count)
    try:
        flops = flops_by_operation(model)
    except NotImplementedError:
        return None
    if sum(flops.values()) <= MOST_FLOPS_TIMED:
        return None
    seconds = sum(count * _seconds_per_flop("conv" in kind, options.precision) for kind, count in flops.items())
    return _speed(model, seconds / SHARE_IN_PRODUCTS, model.head_weight[0])


@torch.no_grad()
def speed_of(options: Model, class_count: int, device: torch.device) -> Speed:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        if device == CPU and options.architecture.is_timm and (speed := _by_arithmetic(options, class_count)):
            return speed
        model = untrained(options, class_count, device)
        seconds = _seconds_each(lambda count: model(model.blank(count)), default_batch_size(model), device)
        return _speed(model, seconds, model.with_features(model.blank())[1])
    finally:
        torch.set_num_threads(threads)
