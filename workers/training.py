"""The one training loop.

A step is a pure function of the state before it, the seed and its number, so a run that resumes from a snapshot ends
with the same weights as one that was never stopped.
"""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from workers.images import Images
from workers.models.classifier import Classifier
from workers.models.losses import training_loss
from workers.models.options import Model
from workers.randomness import Draws, derive_seed

WARM_UP_SHARE = 0.15
MAX_GRADIENT_NORM = 1.0
STEPS_BETWEEN_LOSS_CHECKS = 50


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak learning rate: a linear rise, then a cosine fall."""
    progress = (step + 0.5) / steps
    if progress < WARM_UP_SHARE:
        return progress / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


def augment(stored: Tensor, kind: str, draws: Draws, epoch: int) -> Tensor:
    if "flip" in kind:
        mirrored = draws.uniform("flip", trial=epoch)[:, :, None, None] < 0.5
        stored = torch.where(mirrored, stored.flip(3), stored)
    if "crop" in kind:
        for axis in (2, 3):
            side, reach = stored.shape[axis], stored.shape[axis] // 8
            shift = draws.integers(f"crop{axis}", 2 * reach + 1, trial=epoch) - reach
            source = (torch.arange(side, device=stored.device) + shift).clamp(0, side - 1)
            stored = stored.take_along_dim(source[:, None, :, None] if axis == 2 else source[:, None, None, :], axis)
    return stored


class Training:
    """Trains `classifier` in place as it is iterated, a step at a time."""

    def __init__(self, classifier: Classifier, model: Model, images: Images, seed: int) -> None:
        self.classifier, self.model, self.images, self.seed = classifier, model, images, seed
        self.steps_per_epoch = math.ceil(len(images) / model.batch_size)
        self.steps = self.steps_per_epoch * model.epochs
        self.step = 0
        self.epoch_loss = torch.zeros((), device=classifier.device)
        matrices = [parameter for parameter in classifier.parameters() if parameter.ndim > 1]
        vectors = [parameter for parameter in classifier.parameters() if parameter.ndim <= 1]
        self.optimiser = torch.optim.AdamW(
            [{"params": matrices, "weight_decay": model.weight_decay}, {"params": vectors, "weight_decay": 0.0}],
            fused=True,
        )

    @property
    def diverged(self) -> bool:
        return not bool(self.epoch_loss.isfinite())

    def __iter__(self) -> Iterator[int]:
        self.classifier.train()
        try:
            while self.step < self.steps and not self.diverged:
                yield from self._finish_epoch()
        finally:
            self.optimiser.zero_grad()
            self.classifier.eval()

    def _finish_epoch(self) -> Iterator[int]:
        epoch, done = divmod(self.step, self.steps_per_epoch)
        if done == 0:
            self.epoch_loss.zero_()
        order = Draws.once(self.seed).permutation("order", len(self.images), epoch)[0]
        # Near-equal batches: a last batch of one image would break BatchNorm.
        for index in order.tensor_split(self.steps_per_epoch)[done:]:
            self._take_step(self.images[index], epoch)
            self.step += 1
            if self.step % STEPS_BETWEEN_LOSS_CHECKS == 0 and self.diverged:
                return
            yield self.step

    def _take_step(self, batch: Images, epoch: int) -> None:
        device = self.classifier.device
        torch.manual_seed(derive_seed(self.seed, "dropout", self.step))
        draws = Draws(self.seed, batch.ids.to(device, non_blocking=True))
        pixels = self.classifier.resize(augment(batch.pixels(device), self.model.augment, draws, epoch))
        labels = batch.labels.to(device, non_blocking=True)
        loss = training_loss(self.classifier, self.model, pixels, labels, draws, epoch)
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.classifier.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for group in self.optimiser.param_groups:
            group["lr"] = self.model.lr * one_cycle(self.step, self.steps)
        self.optimiser.step()
        self.epoch_loss += loss.detach() / self.steps_per_epoch

    def snapshot(self) -> dict[str, Tensor]:
        state = {f"network/{key}": value for key, value in self.classifier.network.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        return state | {"step": torch.tensor(self.step), "epoch_loss": self.epoch_loss}

    def restore(self, snapshot: Mapping[str, Tensor]) -> None:
        self.classifier.network.load_state_dict(
            {key.removeprefix("network/"): value for key, value in snapshot.items() if key.startswith("network/")}
        )
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        for key, value in snapshot.items():
            if key.startswith("optimiser/"):
                _, index, name = key.split("/")
                parameter = parameters[int(index)]
                # The fused optimiser pairs elements by memory order, so moments need their parameter's layout.
                like = value.new_empty((), device=parameter.device) if name == "step" else torch.empty_like(parameter)
                self.optimiser.state[parameter][name] = like.copy_(value)
        self.step = int(snapshot["step"])
        self.epoch_loss.copy_(snapshot["epoch_loss"])
