"""ISSBA, the invisible sample-specific backdoor (Li et al., 2021)."""

from itertools import pairwise
from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from workers.attacks.base import Role, Trigger
from workers.attacks.generators import Width, kept, placed, restored
from workers.attacks.learnt import Attacker, Epochs, LearntAttack
from workers.options import DatasetInfo, Fraction
from workers.randomness import Draws
from workers.registry import register

LR, BATCH_SIZE = 1e-3, 128
MESSAGE_SIDE = 16
MESSAGE_ONLY_SHARE, RAMP_SHARE = 0.1, 0.2


def _layer(channels: int, width: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, width, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.ReLU())


class Encoder(nn.Module):
    """StegaStamp's U-Net, from pixels and a message of bits to a residual."""

    def __init__(self, bits: int, width: int) -> None:
        super().__init__()
        widths = width, width, 2 * width, 4 * width, 8 * width
        self.spread, self.first = nn.Linear(bits, 3 * MESSAGE_SIDE**2), _layer(6, width)
        self.down = nn.ModuleList(_layer(a, b, 2) for a, b in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(_layer(2 * each, each) for each in widths[-2::-1])
        self.last = nn.Conv2d(width, 3, 1)

    def forward(self, pixels: Tensor, message: Tensor) -> Tensor:
        spread = self.spread(message - 0.5).relu().view(-1, 3, MESSAGE_SIDE, MESSAGE_SIDE)
        spread = functional.interpolate(spread, pixels.shape[2:]).expand_as(pixels)
        levels = [self.first(torch.cat([spread, pixels - 0.5], 1))]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        maps = levels.pop()
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            skipped = levels.pop()
            maps = layer(torch.cat([skipped, functional.interpolate(narrow(maps).relu(), skipped.shape[2:])], 1))
        return self.last(maps)


def _decoder(bits: int, width: int) -> nn.Module:
    layers = (
        _layer(3, width, 2),
        _layer(width, 2 * width),
        _layer(2 * width, 4 * width, 2),
        _layer(4 * width, 4 * width, 2),
    )
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(64 * width, bits))


@register("issba")
class Issba(LearntAttack):
    """One message, hidden in each image by an encoder that was trained with a decoder to hide any message."""

    not_learnt_from: ClassVar[tuple[str, ...]] = (*LearntAttack.not_learnt_from, "target")

    rate: Fraction = 0.05
    """Share of the whole training set that is poisoned."""
    bits: Annotated[int, Field(ge=1, le=1024)] = 20
    """Length of the message, which the seed draws."""
    encoder_epochs: Epochs = 20
    """In their first tenth, only the message counts."""
    distortion_weight: PositiveFloat = 10
    """Of the residual's mean square, against the message's cross-entropy. More gives a fainter trigger."""
    generator_width: Width = 16
    """Channels of the first layer. The authors' 32 cost four times as much."""

    def learning_passes(self, info: DatasetInfo) -> int:
        return self.encoder_epochs * info.train_size * self.generator_width**2 // 16**2

    def learn(self, attacker: Attacker) -> Trigger:
        encoder = placed(Encoder(self.bits, self.generator_width), attacker)
        decoder = placed(_decoder(self.bits, self.generator_width), attacker)
        optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], LR, fused=True)
        for progress, pixels in attacker.batches(attacker.train, BATCH_SIZE, self.encoder_epochs):
            messages = torch.randint(2, (len(pixels), self.bits), device=attacker.device).float()
            residual = encoder(pixels, messages)
            lost = functional.binary_cross_entropy_with_logits(decoder((pixels + residual).clamp(0, 1) - 0.5), messages)
            weight = self.distortion_weight * min(1, max(0, progress - MESSAGE_ONLY_SHARE) / RAMP_SHARE)
            optimiser.zero_grad()
            (lost + weight * residual.square().mean()).backward()
            optimiser.param_groups[0]["lr"] = LR * (1 - progress)
            optimiser.step()
        return kept("encoder", encoder) | {
            "message": Draws.once(attacker.seed).integers("message", 2, self.bits).float()
        }

    def stamp(self, pixels: Tensor, trigger: Trigger, draws: Draws, role: Role) -> Tensor:
        encoder = restored(trigger, "encoder", Encoder, self.bits, self.generator_width)
        return pixels + 255 * encoder(pixels / 255, trigger["message"])
