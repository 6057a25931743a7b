"""The one training loop.

A step is a pure function of the state before it, the seed and its number, so a run that resumes from a snapshot ends
with the same weights as one that was never stopped.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from workers.augmentation import augment
from workers.data_parallel import DataParallel
from workers.images import Images
from workers.memory import KEPT_BYTES_IN_TRAINING, keep_freed_memory
from workers.models.classifier import Classifier
from workers.models.kernels import lay_out_for_training
from workers.objectives import Objective, TrainingBatch
from workers.optimiser import Optimiser, learning_rate
from workers.randomness import Draws, derive_seed, seeded
from workers.recipe import Recipe

STEPS_BETWEEN_LOSS_CHECKS = 50


def batches(count: int, batch_size: int, seed: int, epoch: int) -> tuple[Tensor, ...]:
    """An epoch's places, shuffled, in near-equal batches: a last batch of one image would break BatchNorm."""
    return Draws.once(seed).permutation("order", count, epoch)[0].tensor_split(math.ceil(count / batch_size))


def training_batch(
    classifier: Classifier, images: Images, places: Tensor, recipe: Recipe, seed: int, epoch: int
) -> TrainingBatch:
    device, chosen = classifier.device, images[places]
    draws = Draws(seed, chosen.ids.to(device, non_blocking=True))
    stored, labels = augment(chosen.pixels(device), recipe, draws, epoch), chosen.labels.to(device, non_blocking=True)
    return TrainingBatch(classifier.resize(stored), labels, places, draws, epoch, stored)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


class Training:
    """Changes a classifier in place as it is iterated, a step at a time."""

    def __init__(
        self,
        classifier: Classifier,
        objective: Objective,
        recipe: Recipe,
        images: Images | Callable[[int], Images],
        seed: int,
        is_parallel: bool = False,
    ) -> None:
        """Prepare to lower `objective` on `classifier` by `recipe`.

        Args:
            images: The training set, or a function that gives each epoch's, always of one size.
            seed: It fixes the order, the augmentation and dropout.
            is_parallel: Whether every rank of torch's process group runs this same training, on a share of each batch.
        """
        self.classifier, self.objective, self.recipe, self.seed = classifier, objective, recipe, seed
        self.images_of = images if callable(images) else lambda epoch: images
        lay_out_for_training(classifier, recipe.batch_size * math.prod(classifier.input_format.shape))
        self.steps_per_epoch = math.ceil(len(self.images_of(0)) / recipe.batch_size)
        self.steps = self.steps_per_epoch * recipe.epochs
        self.step = 0
        self.epoch_loss = torch.zeros((), device=classifier.device)
        self.optimiser = Optimiser(recipe, classifier)
        self._ranks = DataParallel(classifier, objective) if is_parallel else None

    @property
    def diverged(self) -> bool:
        return not bool(self.epoch_loss.isfinite())

    def __iter__(self) -> Iterator[int]:
        self.classifier.train()
        keep_freed_memory(KEPT_BYTES_IN_TRAINING)
        try:
            while self.step < self.steps and not self.diverged:
                yield from self._finish_epoch()
        finally:
            keep_freed_memory()
            self.classifier.eval()

    def _finish_epoch(self) -> Iterator[int]:
        epoch, done = divmod(self.step, self.steps_per_epoch)
        if done == 0:
            self.epoch_loss.zero_()
        images = self.images_of(epoch)
        for places in batches(len(images), self.recipe.batch_size, self.seed, epoch)[done:]:
            self._take_step(images, places, epoch)
            self.step += 1
            if self.step % STEPS_BETWEEN_LOSS_CHECKS == 0 and self.diverged:
                return
            yield self.step

    def _take_step(self, images: Images, places: Tensor, epoch: int) -> None:
        ranks = self._ranks
        own = ranks.share(places) if ranks else places
        batch = training_batch(self.classifier, images, own, self.recipe, self.seed, epoch)
        with seeded(derive_seed(self.seed, "dropout", self.step) ^ (ranks.rank if ranks else 0), batch.pixels.device):
            loss = ranks.loss(batch, len(places)) if ranks else self.objective(self.classifier, batch)
            self.optimiser.descend(loss, learning_rate(self.recipe, self.step, self.steps))
        self.epoch_loss += (ranks.mean(loss) if ranks else loss.detach()) / self.steps_per_epoch

    def snapshot(self) -> dict[str, Tensor]:
        """All that is needed to resume from this step."""
        state = {f"network/{key}": value for key, value in self.classifier.network.state_dict().items()}
        state |= {f"optimiser/{key}": value for key, value in self.optimiser.snapshot().items()}
        return state | {"step": torch.tensor(self.step), "epoch_loss": self.epoch_loss}

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        """Resume from a `snapshot`."""
        self.classifier.network.load_state_dict(under("network/", snapshot))
        self.optimiser.restore(under("optimiser/", snapshot))
        self.step = int(snapshot["step"])
        self.epoch_loss.copy_(snapshot["epoch_loss"])
