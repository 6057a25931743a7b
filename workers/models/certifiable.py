"""Two small networks for images of 32 px, shaped for a certificate."""

from collections import OrderedDict
from typing import Any

from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn

from workers.models.from_scratch import configuration
from workers.models.small_field import SmallField, Span

default_cfgs = {"interval_cnn": configuration("conv1", "head"), "local_cnn": configuration("stem.0", "head")}
POOLED_SIDE = 8


class IntervalCnn(nn.Sequential):
    """The two-convolution network of Chiang et al. (2020). At 32 px its pooling does nothing."""

    def __init__(self, width: int = 8, hidden: int = 256, num_classes: int = 10, in_chans: int = 3) -> None:
        layers: dict[str, nn.Module] = {"conv1": nn.Conv2d(in_chans, width, 4, 2, 1), "act1": nn.ReLU()}
        layers |= {"conv2": nn.Conv2d(width, 2 * width, 4, 2, 1), "act2": nn.ReLU()}
        layers |= {"pool": nn.AdaptiveAvgPool2d(POOLED_SIDE), "flatten": nn.Flatten()}
        layers |= {"linear": nn.Linear(2 * width * POOLED_SIDE**2, hidden), "act3": nn.ReLU()}
        super().__init__(OrderedDict(layers | {"head": nn.Linear(hidden, num_classes)}))
        self.num_classes = num_classes


def _unit(channels: int, width: int, side: int, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(channels, width, side, 1, side // 2, groups=groups, bias=False), nn.BatchNorm2d(width), nn.ReLU()]


class LocalCnn(SmallField):
    """A cell for every pixel, as in BagCert. Each depthwise convolution widens the field by 2 px."""

    def __init__(
        self, field: int = 7, width: int = 96, depth: int = 4, num_classes: int = 10, in_chans: int = 3
    ) -> None:
        super().__init__()
        if field % 2 == 0 or not 3 <= field <= 3 + 2 * depth:
            raise ValueError(f"field must be odd, and from 3 to {3 + 2 * depth} at this depth")
        self.num_classes, self.field = num_classes, (Span(field, 1, field // 2),) * 2
        self.stem = nn.Sequential(*_unit(in_chans, width, 3))
        wide = (_unit(width, width, 3, width) if 3 + 2 * block < field else [] for block in range(depth))
        self.blocks = nn.ModuleList(nn.Sequential(*each, *_unit(width, width, 1)) for each in wide)
        self.head = nn.Linear(width, num_classes)

    def local_logits(self, normalised: Tensor) -> Tensor:
        maps = self.stem(normalised)
        for block in self.blocks:
            maps = maps + block(maps)
        return self.head(maps.movedim(1, 3)).movedim(3, 1)


@register_model
def interval_cnn(pretrained: bool = False, **options: Any) -> IntervalCnn:
    return build_model_with_cfg(IntervalCnn, "interval_cnn", pretrained, **options)


@register_model
def local_cnn(pretrained: bool = False, **options: Any) -> LocalCnn:
    return build_model_with_cfg(LocalCnn, "local_cnn", pretrained, **options)
