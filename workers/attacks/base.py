"""What every backdoor attack shares: its rate, its target and the two steps that it must define."""

from abc import abstractmethod
from enum import IntEnum
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from workers.errors import InputError, suggest
from workers.images import Images
from workers.objectives import Objective
from workers.options import LATER, DatasetInfo, Fraction, Options
from workers.randomness import Draws
from workers.registry import Registry, register

Trigger = dict[str, Tensor]
ALL_TO_ALL = "all_to_all"
Classes = Annotated[tuple[str, ...], Field(min_length=1)]


class Role(IntEnum):
    """What an attack does with an image."""

    CLEAN = 0
    POISON = 1
    """A training image that teaches the backdoor."""
    COVER = 2
    """A training image that is altered but keeps its label, to hide the backdoor."""
    TEST = 3
    """An image that the attacker submits to the trained model."""


def targets_of(labels: Tensor, target: int | None, class_count: int) -> Tensor:
    """The label that the attacker wants for each image."""
    return (labels + 1) % class_count if target is None else torch.full_like(labels, target)


def among(labels: Tensor, classes: tuple[int, ...] | None) -> Tensor:
    """None stands for all classes."""
    return torch.ones_like(labels, dtype=torch.bool) if classes is None else torch.isin(labels, torch.tensor(classes))


def check_side(least: int, info: DatasetInfo) -> None:
    if min(info.shape) < least:
        raise InputError(f"its trigger needs images of at least {least} px a side, not {info.shape[0]}x{info.shape[1]}")


def check_grid(grid: int, info: DatasetInfo) -> None:
    if grid > min(info.shape):
        raise InputError(f"grid {grid} is finer than the {info.shape[0]}x{info.shape[1]} images")


class NoAttack(Options):
    """The training set as it is."""


def class_index(named: str, classes: tuple[str, ...], option: str, *others: str) -> int:
    """Of a class's name or number. `others` are further words that the option takes."""
    if named in classes:
        return classes.index(named)
    if named.isdecimal():
        if int(named) >= len(classes):
            raise InputError(f"{option} {named} is not a class: indices run from 0 to {len(classes) - 1}")
        return int(named)
    matches = [index for index, name in enumerate(classes) if name.lower() == named.lower()]
    if len(matches) != 1:
        raise InputError(f"{option} '{named}' is not a class. {suggest(named, [*classes, *others])}")
    return matches[0]


class BaseAttack(Options):
    target: Annotated[str, Field(max_length=255)] = "0"
    """A class index, a class name, or all_to_all (class y becomes y + 1)."""
    source: Classes | None = None
    """The classes that the backdoor is for, which alone are relabelled and count towards ASR; by default all."""

    def target_class(self, classes: tuple[str, ...]) -> int | None:
        """The index of the target, or None for all-to-all."""
        if self.target.lower() == ALL_TO_ALL and self.target not in classes:
            return None
        return class_index(self.target, classes, "target", ALL_TO_ALL)

    def source_classes(self, classes: tuple[str, ...]) -> tuple[int, ...] | None:
        sources = tuple(sorted({class_index(each, classes, "source") for each in self.source or ()}))
        if self.target_class(classes) in sources:
            raise InputError(f"the target, {self.target}, cannot be a source class too")
        return sources or None

    @abstractmethod
    def check(self, info: DatasetInfo) -> None:
        """Refuse, before anything runs, options that this data set cannot meet."""


class Attack(BaseAttack):
    """An attack that stamps its trigger on the data set's images."""

    stamps_bytes: ClassVar[bool] = False
    """Whether `stamp` takes and gives uint8 instead, which spares a small trigger converting the whole image."""
    borrows: ClassVar[bool] = False
    """Whether `stamp` needs, for each cover image, another training image. They come as `trigger["others"]`."""

    rate: Fraction = 0.1
    """Share of the whole training set that is poisoned."""
    redraw: Annotated[bool, LATER] = False
    """Choose the poison and cover images afresh in each epoch, as an attacker who controls the training can."""

    def design(self, train: Images, seed: int) -> Trigger:
        """Make the tensors that `stamp` needs, from the clean `train` images and the `seed`.

        Only this step may read the user's files.
        """
        return {}

    @abstractmethod
    def stamp(self, pixels: Tensor, trigger: Trigger, draws: Draws, role: Role) -> Tensor:
        """Return the images with the trigger on them. The caller rounds.

        Args:
            pixels: Floats from 0 to 255, of shape (images, 3, height, width). They may be changed in place.
            trigger: What `design` made.
            draws: Each image's own random numbers.
            role: Whether these are poison, cover or test images.
        """

    def objective(self, usual: Objective, trigger: Trigger, roles: Tensor) -> Objective:
        """The loss that the victim trains on. An attacker who controls the training returns another than the `usual`.

        `trigger` is what `design` made, and `roles[batch.places]` are a batch's roles.
        """
        return usual

    def controls_training(self) -> bool:
        """Otherwise it only poisons data."""
        return self.redraw or type(self).objective is not Attack.objective

    def keeps_labels(self) -> bool:
        """Whether poison goes on images of the target class, under their own label."""
        return False

    def cover_share(self) -> float:
        """The share of the training set that is altered and keeps its label."""
        return 0.0

    def covered_classes(self, classes: tuple[str, ...]) -> tuple[int, ...] | None:
        """The indices among `classes` of those that cover images come from, or None for all."""
        return None

    def counts(self, train_size: int) -> tuple[int, int]:
        """How many of `train_size` images are poison, and how many are cover."""
        return round(self.rate * train_size), round(self.cover_share() * train_size)

    def check(self, info: DatasetInfo) -> None:
        target = self.target_class(info.classes)
        poison, cover = self.counts(info.train_size)
        if self.keeps_labels() and target is None:
            raise InputError("a clean-label attack needs one target class, not all_to_all")
        in_target = 0 if target is None else info.train_counts[target]
        eligible = in_target if self.keeps_labels() else info.train_size - in_target
        kind = "the target class" if self.keeps_labels() else "the classes other than the target"
        if (sources := self.source_classes(info.classes)) and not self.keeps_labels():
            eligible, kind = sum(info.train_counts[each] for each in sources), "the source classes"
        if (covered := self.covered_classes(info.classes)) and cover > sum(info.train_counts[each] for each in covered):
            raise InputError(f"the cover classes have fewer than the {cover} cover images that are asked for")
        if poison > eligible:
            raise InputError(
                f"rate {self.rate:g} needs {poison} images of {kind}, and there are {eligible}: "
                f"the maximum rate is {eligible / info.train_size:.8g}"
            )
        if poison + cover > info.train_size:
            raise InputError(f"{poison} poison and {cover} cover images exceed the {info.train_size} training images")
        if self.rate > 0 and poison == 0 and info.train_size:
            raise InputError(f"rate {self.rate:g} of {info.train_size} training images poisons none")


ATTACKS = Registry[Options]("attack", "attacks", Attack, BaseAttack, NoAttack)
register("none")(NoAttack)
