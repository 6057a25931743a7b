"""What a training lowers: cross-entropy, or a certified defence's own loss where the options ask."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from workers.certified.masks import random_corners
from workers.certified.training import (
    cut_out,
    interval_loss,
    strongest_window_loss,
    vote_margin_loss,
    worst_window_loss,
)
from workers.models.bands import band_logits
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.randomness import Draws

INTERVAL_RAMP = 0.6


@dataclass(frozen=True)
class TrainingBatch:
    """What an objective gets in one step: images with their `labels`, their random `draws` and the `epoch`."""

    pixels: Tensor
    """From 0 to 1, augmented, at the model's input size."""
    labels: Tensor
    places: Tensor
    """Of these images in the training set, on the CPU."""
    draws: Draws
    epoch: int
    stored: Tensor
    """The same images as uint8, at the data set's size."""


Objective = Callable[[Classifier, TrainingBatch], Tensor]
"""Gives the loss of a batch."""


def _reach(model: Model, epoch: int) -> float:
    """How far a patch's pixels may move: not at all at first, and all the way from `INTERVAL_RAMP` of the epochs on."""
    return min(1.0, epoch / (INTERVAL_RAMP * (model.epochs - 1))) if model.epochs > 1 else 1.0


def objective_of(model: Model) -> Objective:
    def loss(classifier: Classifier, batch: TrainingBatch) -> Tensor:
        pixels, labels, draws = batch.pixels, batch.labels, batch.draws
        if model.cutout and model.cutouts:
            pixels = cut_out(pixels, classifier.mean, model.cutout, model.cutouts, draws, batch.epoch)
        if model.vote_margin:
            return vote_margin_loss(classifier.local_logits(pixels), labels, model.vote_margin)
        if (side := model.interval_patch) and model.interval_places:
            corners = random_corners(draws, "intervals", side, pixels.shape[2:], model.interval_places, batch.epoch)
            return interval_loss(classifier, pixels, labels, corners, side, _reach(model, batch.epoch))
        if model.masked_window:
            local = classifier.local_logits(pixels)
            window = min(model.masked_window, local.shape[2]), min(model.masked_window, local.shape[3])
            window_loss = worst_window_loss if model.window_loss == "worst" else strongest_window_loss
            return window_loss(local, labels, window)
        if model.band:
            starts = draws.integers("band", pixels.shape[3], trial=batch.epoch)[:, 0]
            logits = band_logits(classifier, pixels, starts, model.band)
        else:
            logits = classifier.logits_only(pixels)
        return functional.cross_entropy(logits, labels, label_smoothing=model.label_smoothing)

    return loss
