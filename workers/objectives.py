"""What a training lowers: cross-entropy, made aware of a certified defence's masks where the options ask."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from workers.certified.training import cut_out, strongest_window_loss, worst_window_loss
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.randomness import Draws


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


def objective_of(model: Model) -> Objective:
    def loss(classifier: Classifier, batch: TrainingBatch) -> Tensor:
        pixels = batch.pixels
        if model.cutout and model.cutouts:
            pixels = cut_out(pixels, classifier.mean, model.cutout, model.cutouts, batch.draws, batch.epoch)
        if model.masked_window is None:
            return functional.cross_entropy(
                classifier.logits_only(pixels), batch.labels, label_smoothing=model.label_smoothing
            )
        local = classifier.local_logits(pixels)
        window = min(model.masked_window, local.shape[2]), min(model.masked_window, local.shape[3])
        window_loss = worst_window_loss if model.window_loss == "worst" else strongest_window_loss
        return window_loss(local, batch.labels, window)

    return loss
