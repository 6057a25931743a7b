"""Triggered and poisoned images that another tool made."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

import torch
from torch import Tensor

from workers.attacks.base import BaseAttack, Role, targets_of
from workers.datasets.annotations import find_table
from workers.datasets.base import Shard
from workers.datasets.listing import ImageFiles, NamedShard, Source, Split, cut_into_shards
from workers.datasets.pictures import Frame
from workers.errors import InputError, suggest
from workers.guard.inputs import as_inputs, labelled_by_folder
from workers.images import Images
from workers.options import DatasetInfo
from workers.registry import register

POISON_TABLE = "poison.csv"
IMAGE_COLUMNS = ("image", "file", "file_name", "path", "name")
MOST_ALTERED = 0.5
_EXPORTED = re.compile(r"(\d+)-([0-9a-f]{16})\.png")


def exported_name(place: int, image_id: int) -> str:
    """It carries the two things that random choices follow: the image's place, and the id of its clean form."""
    return f"{place:06}-{image_id % 2**64:016x}.png"


class _ExportedShard(NamedShard):
    def decode(self) -> Images:
        ids = [int.from_bytes(bytes.fromhex(name[-20:-4]), signed=True) for name in self.split.names]
        return replace(super().decode(), ids=torch.tensor(ids))


@dataclass(frozen=True)
class OutsideImages:
    source: Source
    split: Split
    is_exported: bool

    def shards(self, frame: Frame) -> list[Shard]:
        """Images that have the stored shape already are not cropped again."""
        is_framed = set(self.source.some_shapes(self.split.names)) == {frame.shape}
        kind = _ExportedShard if self.is_exported else NamedShard
        return cut_into_shards(self.source, self.split, Frame(frame.shape) if is_framed else frame, kind)


def _label(name: str, classes: tuple[str, ...], path: Path) -> int:
    same = [label for label, known in enumerate(classes) if known.casefold() == name.casefold()]
    if name in classes or len(same) == 1:
        return classes.index(name) if name in classes else same[0]
    if name.isdecimal() and int(name) < len(classes) and not all(map(str.isdecimal, classes)):
        return int(name)
    raise InputError(f"{path} has the class '{name}', and the data set does not. {suggest(name, classes)}")


def _read(path: Path, classes: tuple[str, ...], part: Literal["train", "held_out"]) -> OutsideImages:
    inputs = labelled_by_folder(as_inputs(path, part))
    if not inputs.classes:
        raise InputError(f"{path} needs a folder for each class, a CSV file of labels, or an array of them")
    used = sorted({inputs.classes[label] for label in set(inputs.split.labels)})
    labels = {name: _label(name, classes, path) for name in used}
    if len(set(labels.values())) < len(labels):
        raise InputError(f"{path} has one class under two names: {', '.join(used)}")
    rows = [
        (name, labels[inputs.classes[label]])
        for name, label in zip(inputs.split.names, inputs.split.labels, strict=True)
    ]
    is_exported = isinstance(inputs.source, ImageFiles) and all(
        _EXPORTED.fullmatch(PurePosixPath(name).name) for name, _ in rows
    )
    if is_exported:
        rows.sort(key=lambda row: int(PurePosixPath(row[0]).name.partition("-")[0]))
    return OutsideImages(inputs.source, Split([name for name, _ in rows], [label for _, label in rows]), is_exported)


@register("external")
class External(BaseAttack):
    """Images that another tool made. With `weights` and `epochs: 0`, that tool's model is evaluated too."""

    test: Path
    """Test images with the trigger, in folders by their true class."""
    train: Path | None = None
    """The poisoned training set, in folders by the label that is trained on."""
    train_holds: Literal["all", "poison"] | None = None
    """With poison, `train` is added to the data set's images. That is the default if it has the target class alone."""
    poison: Path | None = None
    """A CSV file whose column `image` names the poisoned images of `train`; by default poison.csv beside `train`."""

    def check(self, info: DatasetInfo) -> None:
        self.target_class(info.classes)
        self.source_classes(info.classes)
        if not self.train and (self.poison or self.train_holds):
            raise InputError("poison and train_holds describe `train`, which is not given")

    def triggered(self, classes: tuple[str, ...]) -> OutsideImages:
        """The triggered test images, labelled by the data set's `classes`."""
        found = _read(self.test, classes, "held_out")
        if set(found.split.labels) == {self.target_class(classes)}:
            raise InputError(f"all images in {self.test} are under the target. Sort them by their true class")
        if (sources := self.source_classes(classes)) and not set(sources) & set(found.split.labels):
            raise InputError(f"{self.test} has no image of the source classes")
        return found

    def poisoned(self, classes: tuple[str, ...]) -> tuple[OutsideImages, bool]:
        """The training images, labelled by the data set's `classes`, and whether they are the poison alone."""
        assert self.train
        found = _read(self.train, classes, "train")
        is_target_alone = set(found.split.labels) == {self.target_class(classes)}
        return found, self.train_holds == "poison" if self.train_holds else is_target_alone

    def listed_roles(self, names: list[str]) -> tuple[int, ...] | None:
        """None if no table lists the poison. A row names an image by its file's name, with any folders before it."""
        assert self.train
        if not (table := self.poison or self.train.parent / POISON_TABLE).exists() and not self.poison:
            return None
        if (rows := find_table(table, [IMAGE_COLUMNS], optional=[["role"]])) is None:
            raise InputError(f"{table} needs a header with one of the columns {', '.join(IMAGE_COLUMNS)}")
        places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            places.setdefault(PurePosixPath(name).name, []).append(place)
        roles = [int(Role.CLEAN)] * len(names)
        for line, (cell, kind) in (row for row in rows if any(row[1])):
            listed = PurePosixPath(cell.replace("\\", "/"))
            found = places.get(listed.name, [])
            found = found if len(found) < 2 else [each for each in found if f"/{listed}".endswith(f"/{names[each]}")]
            if len(found) != 1 or (role := kind.upper() or "POISON") not in ("POISON", "COVER", "CLEAN"):
                raise InputError(
                    f"{table}:{line}: '{cell}' must be one image of {self.train}, as poison, cover or clean"
                )
            roles[found[0]] = Role[role].value
        return tuple(roles)


def roles_by_comparison(poisoned: Images, clean: Images, target: int | None, class_count: int) -> Tensor | None:
    """An image is altered unless the clean set has it under that label. None if that is so of most, as after JPEG."""
    known = set(zip(clean.ids.tolist(), clean.labels.tolist(), strict=True))
    pairs = zip(poisoned.ids.tolist(), poisoned.labels.tolist(), strict=True)
    altered = torch.tensor([pair not in known for pair in pairs])
    if altered.float().mean() > MOST_ALTERED:
        return None
    is_poison = altered if target is None else poisoned.labels == targets_of(poisoned.labels, target, class_count)
    return (altered * torch.where(is_poison, Role.POISON, Role.COVER)).to(torch.int8)
