"""The shortest way to a data set of one's own: a method that returns its images."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from workers.datasets.base import Dataset, Selection
from workers.datasets.class_names import order_classes
from workers.datasets.in_memory import InMemory, in_memory
from workers.datasets.labels import given_labels
from workers.datasets.listing import Listing, Split, Tables
from workers.datasets.pictures import Frame, common_shape
from workers.datasets.subsets import choose, with_held_out
from workers.errors import InputError
from workers.options import DatasetInfo

SplitName = Literal["train", "test"]
IMAGES_COMPARED = 16


class LoadedDataset(Dataset):
    """A data set whose own code loads its images into memory."""

    @abstractmethod
    def load(self, split: SplitName) -> Any:
        """The `split` "train" or "test", as a pair of images and labels or a torch `Dataset` of such pairs.

        With None for test, a fifth of the training images is held out.
        """

    def is_present(self) -> bool:
        return True

    def expected_info(self) -> DatasetInfo:
        return self.select().info

    def select(self) -> Selection:
        labels = {}
        for split in ("train", "test"):
            if source := _loaded(self, split):
                if (given := source.labels()) is None:
                    raise InputError(f"load('{split}') must return labels with the images, as `images, labels` does")
                labels[split] = given_labels(given, len(source.places))
        if "train" not in labels:
            raise InputError("load('train') returned nothing")
        classes = order_classes(label for each in labels.values() for label in each)
        index = {name: place for place, name in enumerate(classes)}
        train, test = (
            Split.of_tables({split: [index[name] for name in labels.get(split, ())]}) for split in ("train", "test")
        )
        images = _Loaded(Path(), self, tuple(_sample_digest(self, split) for split in labels))
        shape = (self.size, self.size) if self.size else common_shape(images.some_shapes(train.names))
        return choose(self, with_held_out(Listing(images, classes, train, test)), Frame(shape))


@lru_cache(maxsize=2)
def _loaded(dataset: LoadedDataset, split: Any) -> InMemory | None:
    given = dataset.load(split)
    return None if given is None else in_memory(given)


@lru_cache(maxsize=2)
def _sample_digest(dataset: LoadedDataset, split: str) -> str:
    source, digest = _loaded(dataset, split), hashlib.sha256()
    assert source
    for _, picture in source.read(source.names()[:: 1 + len(source.places) // IMAGES_COMPARED]):
        digest.update(picture.tobytes())
    return digest.hexdigest()


def forget_loaded() -> None:
    _loaded.cache_clear()
    _sample_digest.cache_clear()


@dataclass(frozen=True)
class _Loaded(Tables):
    dataset: LoadedDataset
    digests: tuple[str, ...]
    """Of some images of each split, by which a worker knows that it has loaded what the driver did."""

    def files(self, names: Sequence[str]) -> list[Path]:
        return []

    def recipe(self) -> object:
        return self.digests

    def read_rows(self, file: Path, rows: list[int]) -> Iterator[Image.Image]:
        source = _loaded(self.dataset, file.name)
        if not source or _sample_digest(self.dataset, file.name) not in self.digests:
            raise InputError(f"{type(self.dataset).__name__}.load gives other images each time. Seed what it draws")
        return (picture for _, picture in source.read([str(source.places[row]) for row in rows]))
