"""How far features move under a perturbation. A strong trigger survives it, and a faint one is lost."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from workers.defenses.disturbances import MOST_JITTER, displaced
from workers.defenses.layers import by_position, inner_layers, intercepting
from workers.defenses.patch_probes import Shuffle
from workers.images import Images
from workers.inference import Batch, Probe, Record, read_logits
from workers.models.classifier import Classifier

DROPOUT_RATE = 0.1
NOISE_GRID = 8
NOISE_RANGE = 0.7
LEAST_CHANGE = 1e-4


class Stability(Probe):
    """Records each trial's `margin`, and the cosine `similarity` of its features to the image's. NaN counts as 1."""

    def perturbed(self, batch: Batch, trials: range) -> tuple[Tensor, Tensor]:
        """Logits and features, in the order of `views`."""
        return batch.model.with_features(self.views(batch, trials))

    def observe(self, batch: Batch, trials: range) -> Record:
        logits, features = (part.unflatten(0, (-1, len(trials))) for part in self.perturbed(batch, trials))
        cosine = torch.cosine_similarity(features, batch.evidence["plain"]["features"], dim=2)
        return {
            "similarity": cosine.nan_to_num(1).clamp(-1, 1),
            "margin": read_logits(logits, batch.predictions)["margin"],
        }


def fall(record: Record, plain: Record) -> Tensor:
    """Of the margin, in the mean over a `Stability`'s trials."""
    return (plain["margin"] - record["margin"]).double().mean(1)


def change(record: Record) -> Tensor:
    """log(1 - similarity), with a floor above what rounding can do."""
    return (1 + LEAST_CHANGE - record["similarity"].double().mean(1)).log()


class ShuffleStability(Stability):
    grid: int

    def view(self, batch: Batch, trial: int) -> Tensor:
        return Shuffle(grid=min(self.grid, *batch.model.input_format.shape)).view(batch, trial)


class JitterStability(Stability):
    """Each stored pixel moves by up to half a pixel."""

    def view(self, batch: Batch, trial: int) -> Tensor:
        height, width = batch.stored.shape[2:]
        chance = batch.draws.uniform("shifts", 2 * height * width, trial).view(-1, height, width, 2)
        return batch.model.resize(displaced(batch.stored.float(), MOST_JITTER * (2 * chance - 1)))


class NoiseStability(Stability):
    """Smooth blotches of colour, which spoil shapes and leave fine detail."""

    def view(self, batch: Batch, trial: int) -> Tensor:
        coarse = batch.draws.uniform("blotches", 3 * NOISE_GRID**2, trial).view(-1, 3, NOISE_GRID, NOISE_GRID) - 0.5
        noise = functional.interpolate(coarse, batch.pixels.shape[2:], mode="bicubic")
        return (batch.pixels + NOISE_RANGE * noise).clamp_(0, 1)


class DropoutStability(Stability):
    """A tenth of the channels that enter each inner layer but the last are dropped, at every position."""

    version: ClassVar[int] = 2
    needs_reference: ClassVar[bool] = True

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        return {"layers": torch.tensor(inner_layers(model)[:-1], dtype=torch.int64)}

    def view(self, batch: Batch, trial: int) -> Tensor:
        return batch.pixels

    def perturbed(self, batch: Batch, trials: range) -> tuple[Tensor, Tensor]:
        def drop(layer: int, activations: Tensor, channels_first: bool) -> Tensor:
            values = by_position(activations, len(batch.pixels) * len(trials), channels_first)
            chances = [batch.draws.uniform(f"dropout{layer}", values.shape[2], trial) for trial in trials]
            kept = torch.stack(chances, dim=1).flatten(0, 1) >= DROPOUT_RATE
            values = values * (kept / (1 - DROPOUT_RATE)).to(values.dtype)[:, None]
            shaped = values.reshape((activations.movedim(1, -1) if channels_first else activations).shape)
            return shaped.movedim(-1, 1) if channels_first else shaped

        with intercepting(batch.model, batch.fitted_on_host["layers"].tolist(), drop):
            return super().perturbed(batch, trials)
