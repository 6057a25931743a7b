"""What a reader finds in a data set's files, before any subset is chosen."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from workers.datasets.base import Shard
from workers.datasets.packed import on_disk
from workers.datasets.pictures import Frame, read_picture, refuse_few_bits, upright_shape
from workers.images import Images

SHARD_BYTES = 32 * 2**20
SHARD_IMAGES = 2048
SHAPES_LOOKED_AT = 64
DECODER_VERSION = 1


def printable(name: str | Path) -> str:
    """A file name may hold bytes that are not UTF-8, which no table can store."""
    return os.fsencode(name).decode(errors="backslashreplace")


@dataclass(frozen=True)
class Source(ABC):
    """Reads images by their names, which are relative to `root`."""

    root: Path

    @abstractmethod
    def files(self, names: Sequence[str]) -> list[Path]:
        """The files that hold the images of these `names`."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[tuple[int, Image.Image]]:
        """Each image in RGB with its place in `names`, in the order that is quickest to read."""

    def some_shapes(self, names: Sequence[str]) -> list[tuple[int, int]]:
        """The height and width of a few of the images of these `names`."""
        return [(picture.height, picture.width) for _, picture in self.read(names[:SHAPES_LOOKED_AT])]

    def check(self, names: Sequence[str]) -> None:  # noqa: B027
        """Refuse, from a few of the images of these `names`, what is wrong with them all."""

    def recipe(self) -> object:
        """As JSON, the options that decide what `read` gives."""
        return None


class ImageFiles(Source):
    """One file for each image."""

    def files(self, names: Sequence[str]) -> list[Path]:
        return [self.root / name for name in names]

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, Image.Image]]:
        return enumerate(read_picture(file, file) for file in self.files(names))

    def some_shapes(self, names: Sequence[str]) -> list[tuple[int, int]]:
        return [upright_shape(file, file) for file in self._some_files(names)]

    def check(self, names: Sequence[str]) -> None:
        refuse_few_bits(self._some_files(names))

    def _some_files(self, names: Sequence[str]) -> list[Path]:
        return sorted(self.files(names[:: 1 + len(names) // SHAPES_LOOKED_AT]))


class Tables(Source):
    """Many images in each file. An image is named `<file>/<row>`."""

    @abstractmethod
    def read_rows(self, file: Path, rows: list[int]) -> Iterator[Image.Image]:
        """The images of these ascending rows."""

    def files(self, names: Sequence[str]) -> list[Path]:
        return [self.root / file for file in sorted({name.rpartition("/")[0] for name in names})]

    def read(self, names: Sequence[str]) -> Iterator[tuple[int, Image.Image]]:
        places: dict[str, dict[int, int]] = {}
        for place, name in enumerate(names):
            file, _, row = name.rpartition("/")
            places.setdefault(file, {})[int(row)] = place
        for file, place_of in places.items():
            rows = sorted(place_of)
            yield from zip(map(place_of.__getitem__, rows), self.read_rows(self.root / file, rows), strict=True)


@dataclass(frozen=True)
class Split:
    """The `names` of some images, and their `labels`."""

    names: Sequence[str] = ()
    labels: Sequence[int] = ()

    @classmethod
    def of_tables(cls, labels: Mapping[str, Sequence[int]]) -> "Split":
        """From `labels`, which has those of each file's rows."""
        names = [f"{file}/{row}" for file, rows in labels.items() for row in range(len(rows))]
        return cls(names, [label for rows in labels.values() for label in rows])

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: slice) -> "Split":
        return Split(self.names[index], self.labels[index])


@dataclass(frozen=True)
class Listing:
    """A data set's `classes`, its `train` and `held_out` images, and the `source` that reads them."""

    source: Source
    classes: tuple[str, ...]
    train: Split
    held_out: Split


@dataclass(frozen=True)
class NamedShard(Shard):
    source: Source
    split: Split
    frame: Frame

    def names(self) -> list[str]:
        return [printable(name) for name in self.split.names]

    def files(self) -> list[Path]:
        return on_disk(self.source.files(self.split.names))

    def recipe(self) -> object:
        return {
            "version": DECODER_VERSION,
            "source": self.source.recipe(),
            "names": self.names(),
            "labels": list(self.split.labels),
            "shape": list(self.frame.shape),
            "crop": self.frame.crop,
        }

    def decode(self) -> Images:
        pixels = np.empty((len(self.split), 3, *self.frame.shape), dtype=np.uint8)
        for place, picture in self.source.read(self.split.names):
            pixels[place] = self.frame.fit(picture)
        return Images.of(torch.from_numpy(pixels), torch.tensor(self.split.labels))


def cut_into_shards(source: Source, split: Split, frame: Frame, kind: type[NamedShard] = NamedShard) -> list[Shard]:
    """Cuts fall at fixed places, so a longer selection reuses the full shards of a shorter one."""
    height, width = frame.shape
    step = max(1, min(SHARD_IMAGES, SHARD_BYTES // (3 * height * width)))
    return [kind(source, split[start : start + step], frame) for start in range(0, len(split), step)]
