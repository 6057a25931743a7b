"""Attacks whose trigger is optimised, against a surrogate classifier or as a network of its own."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import torch
from pydantic import Field, field_validator
from torch import Tensor

from workers.attacks.base import Attack, Trigger, targets_of
from workers.errors import InputError
from workers.images import Images
from workers.models import from_scratch
from workers.models.architectures import canonical_name
from workers.models.build import build
from workers.models.classifier import Classifier
from workers.models.described import completed, size_options
from workers.models.options import Model
from workers.models.weights import starting_weights
from workers.objectives import objective_of
from workers.options import DatasetInfo
from workers.precision import PrecisionOption
from workers.randomness import derive_seed, seeded
from workers.training import Training, batches

Epochs = Annotated[int, Field(ge=1, le=100_000)]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Attacker:
    """What an attack has to learn its trigger with."""

    train: Images
    """The clean training set."""
    target: int | None
    class_count: int
    seed: int
    device: torch.device
    surrogate: Classifier | None = None
    """The attack's own copy, if it asks for one."""
    mirrors: bool = True
    """Whether an image keeps its class in a mirror."""
    report: Callable[[float], None] = lambda share: None

    def targets(self, labels: Tensor) -> Tensor:
        """The label that the attacker wants for images of these true `labels`."""
        return targets_of(labels, self.target, self.class_count)

    def target_images(self) -> Images:
        """The training images of the target class."""
        return self.train[self.targets(self.train.labels) == self.train.labels]

    def reporting(self, items: Sequence[Item]) -> Iterator[Item]:
        """Yield the `items`, and report the progress through them."""
        for done, item in enumerate(items):
            self.report(done / len(items))
            yield item

    def batches(self, images: Images, size: int, epochs: int) -> Iterator[tuple[float, Tensor]]:
        """Shuffled pixels of `images`, from 0 to 1, in batches of `size` for so many `epochs`.

        Each batch comes after the share of the schedule that lies before it.
        """
        for epoch in self.reporting(range(epochs)):
            for done, places in enumerate(parts := batches(len(images), size, self.seed, epoch)):
                yield (epoch + done / len(parts)) / epochs, images[places].pixels(self.device) / 255


def attackers_model(name: str, shape: tuple[int, int], **given: Any) -> Model:
    """It sees the images at their stored size, and has its usual recipe."""
    options: dict[str, Any] = {"name": name, **size_options(shape)}
    if name in from_scratch.NAMES:
        options["recipe"] = "fast" if name.startswith("fastnet") else "backdoorbench"
    return Model(**completed(Model, options | {option: each for option, each in given.items() if each is not None}))


class LearntAttack(Attack):
    """`learn` is a task of its own, whose result is shared by all rates and victims. `design` may add to it."""

    not_learnt_from: ClassVar[tuple[str, ...]] = ("rate", "redraw", "source", "cover_ratio")
    """The options that `learn` does not read."""

    def surrogate_model(self, shape: tuple[int, int]) -> Model | None:
        """A model for images of this `shape`, trained on the clean ones before `learn` unless its `epochs` is 0."""
        return None

    def learning_passes(self, info: DatasetInfo) -> int:
        """For estimates: how many training images `learn` is worth on the data set of `info`.

        They are the surrogate's or, if it has none, fastnet's.
        """
        return 10 * info.train_size

    @abstractmethod
    def learn(self, attacker: Attacker) -> Trigger:
        """Optimise the tensors that `stamp` needs, with what the `attacker` has. torch's generators are seeded."""

    def learnt(self, attacker: Attacker) -> Trigger:
        """Call `learn` with the `attacker`, and refuse a trigger that is not finite."""
        with seeded(derive_seed(attacker.seed, "learn"), attacker.device):
            trigger = {name: part.detach().cpu() for name, part in self.learn(attacker).items()}
        if not all(part.isfinite().all() for part in trigger.values()):
            raise InputError("the trigger's optimisation diverged. Try another seed or schedule")
        return trigger


class SurrogateAttack(LearntAttack):
    """A learnt attack that gets a classifier of its own, trained on the clean images, as `attacker.surrogate`."""

    surrogate: str = "fastnet"
    """The attacker's own classifier, which sees the images at their stored size."""
    surrogate_epochs: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """Its epochs on the clean training set; by default those of its recipe."""
    surrogate_weights: Path | None = None
    """A checkpoint for it to start from."""
    precision: PrecisionOption = "float32"
    """Its arithmetic."""

    @field_validator("surrogate")
    @classmethod
    def _known(cls, name: str) -> str:
        return canonical_name(name)

    def surrogate_model(self, shape: tuple[int, int]) -> Model:
        given = {"precision": self.precision, "epochs": self.surrogate_epochs, "weights": self.surrogate_weights}
        return attackers_model(self.surrogate, shape, **given)

    def check(self, info: DatasetInfo) -> None:
        super().check(info)
        try:
            self.surrogate_model(info.shape)
        except ValueError as error:
            raise InputError(f"the surrogate cannot take images of {info.shape[0]}x{info.shape[1]} px") from error


def surrogate_seed(seed: int) -> int:
    """The attacker does not know the victim's initialisation, nor so the control's."""
    return derive_seed(seed, "surrogate") % 2**63


def whole_trigger(
    attack: Attack,
    train: Images,
    class_count: int,
    seed: int,
    device: torch.device | str = "cpu",
    is_trial: bool = False,
) -> Trigger:
    """What a sweep's tasks give, in this process and without a store. A trial leaves the surrogate untrained."""
    if not isinstance(attack, LearntAttack):
        return attack.design(train, seed)
    surrogate, classes = None, tuple(map(str, range(class_count)))
    if model := attack.surrogate_model(train.shape):
        weights = starting_weights(model, classes) if not is_trial and (model.weights or model.pretrained) else {}
        surrogate = build(model, class_count, weights, surrogate_seed(seed), device)
        if model.epochs and not is_trial:
            list(Training(surrogate, objective_of(model), model, train, surrogate_seed(seed)))
    target = 0 if is_trial else attack.target_class(classes)
    attacker = Attacker(train, target, class_count, seed, torch.device(device), surrogate)
    return attack.learnt(attacker) | attack.design(train, seed)
