"""The prepare stage, and the image sets that later stages read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from torch import Tensor

from orchestrator.context import Context
from orchestrator.graph import Graph, Job
from orchestrator.keys import Key, Keying
from orchestrator.storage.digests import Stamped
from orchestrator.storage.store import Artifact
from workers.attacks.base import Attack
from workers.attacks.external import OutsideImages
from workers.attacks.poisoning import Backdoor
from workers.datasets.base import Dataset, Part, Selection, Shard
from workers.datasets.pictures import Frame
from workers.disk_use import DiskUse
from workers.errors import InputError
from workers.fingerprints import code_digest, content_key
from workers.images import Images
from workers.options import DatasetInfo

TRIGGER = "trigger/"


@dataclass(frozen=True)
class StoredBackdoor:
    key: Key
    attack: Attack
    classes: tuple[str, ...]
    seed: int

    def open(self, context: Context) -> Backdoor:
        tensors = context.store.get(self.key).tensors
        trigger = {name.removeprefix(TRIGGER): part for name, part in tensors.items() if name.startswith(TRIGGER)}
        return Backdoor(self.attack, trigger, self.classes, self.seed)

    def roles(self, context: Context) -> Tensor:
        return context.store.get(self.key).tensors["roles"]


@dataclass(frozen=True)
class ImageSet:
    """Prepared shards, as they are or as an attack or a cleanser leaves them."""

    key: str
    name: str
    size: int
    shards: tuple[Key, ...]
    backdoor: StoredBackdoor | None = None
    state: Literal["clean", "poisoned", "triggered"] = "clean"
    filter: Key | None = None

    def attacked(self, backdoor: StoredBackdoor, state: Literal["poisoned", "triggered"]) -> "ImageSet":
        """As the `backdoor` leaves them. `state` says whether they are poisoned training or triggered test images."""
        return replace(self, key=content_key(self.key, backdoor.key, state), name=state, backdoor=backdoor, state=state)

    def filtered(self, filter_key: Key) -> "ImageSet":
        """Without those that the store entry `filter_key` removes."""
        return replace(self, key=content_key(self.key, filter_key), name="filtered", filter=filter_key)

    def extended(self, other: "ImageSet") -> "ImageSet":
        """With the `other` set's images after its own."""
        return ImageSet(
            content_key(self.key, other.key), other.name, self.size + other.size, self.shards + other.shards
        )

    def unaltered(self, context: Context) -> Images:
        """Read them from the store of `context`, with no trigger and no filter."""
        return Images.joined([context.store.get(key).images() for key in self.shards])

    def open(self, context: Context) -> Images:
        """Read them from the store of `context`."""
        images = self.unaltered(context)
        if self.backdoor and self.state == "poisoned":
            images = self.backdoor.open(context).poisoned(images, self.backdoor.roles(context))
        elif self.backdoor:
            images = self.backdoor.open(context).triggered(images)
        return images[~context.store.get(self.filter).tensors["removed"]] if self.filter else images

    def names(self, context: Context) -> list[str]:
        """Their names in the data set, from the store of `context`."""
        return [name for key in self.shards for name in context.store.get(key).metadata["names"]]


@dataclass(frozen=True)
class Prepare(Job):
    shard: Shard | None
    files: Stamped
    dataset: Dataset | None = None
    """Whose code made the shard."""
    absent_part: str | None = None

    def identity(self, keying: Keying) -> object:
        if not self.shard:
            return keying.of(self.dataset), self.absent_part
        code = filter(None, [self.dataset and code_digest(type(self.dataset))])
        return self.shard.recipe(), self.shard.names(), keying.digests.of_files(self.files.files), *code

    def inputs(self) -> Iterable[str]:
        return ()

    def run(self, context: Context) -> Artifact:
        assert self.shard, "only a plan may stand without its data"
        images = self.shard.decode()
        self.files.verify()
        tensors = {"pixels": images.pixels(), "labels": images.labels, "ids": images.ids}
        return Artifact(tensors, {"names": self.shard.names()})


def select_images(dataset: Dataset, download: bool) -> Selection | None:
    """None for a public data set that would first have to be downloaded. Without `download`, nothing is written."""
    if download:
        return dataset.select()
    return dataset.preview() if dataset.path or dataset.is_present() else None


class Data:
    """A data set in the graph. A part is listed, digested and decoded only if some task asks for it."""

    def __init__(self, graph: Graph, name: str, dataset: Dataset, selection: Selection | None) -> None:
        self.graph, self.name, self.dataset = graph, name, dataset
        self._selection, self.is_absent = selection, selection is None
        self.info: DatasetInfo = self._selection.info if self._selection else dataset.expected_info()
        sizes = (self.info.train_size, self.info.calibration_size, self.info.test_size)
        self._sizes = dict(zip(get_args(Part), sizes, strict=True))
        self._parts: dict[Part, ImageSet] = {}
        self.external: dict[object, Any] = {}
        """What has been made of other tools' attacks, whose folders are listed once for all models and seeds."""

    def part(self, part: Part) -> ImageSet:
        if part not in self._parts:
            if not self._sizes[part]:
                raise InputError(f"it needs {part} images, and {self.name} has none here")
            if self._selection is None:
                job = Prepare(None, Stamped.now([]), self.dataset, part)
                about, size = f"{self.name} {part} images", self._decoded(self._sizes[part])
                keys: tuple[Key, ...] = (self.graph.add("prepare", job, about, kind="prepare", size=size),)
            else:
                keys = tuple(self._add(shard, part, self.dataset) for shard in self._selection.shards[part])
            contents = self._selection and self._selection.contents
            self._parts[part] = ImageSet(
                contents[part] if contents else content_key(keys), part, self._sizes[part], keys
            )
        return self._parts[part]

    def outside(self, name: str, images: OutsideImages) -> ImageSet:
        """Images from elsewhere, framed as this data set's are."""
        frame = Frame(self.info.shape, self._selection.crop if self._selection else None)
        keys = tuple(self._add(shard, name) for shard in images.shards(frame))
        return ImageSet(content_key(keys), name, len(images.split), keys)

    def _add(self, shard: Shard, part: str, dataset: Dataset | None = None) -> Key:
        files, about = shard.files(), f"{self.name} {part} images"
        job, size = Prepare(shard, Stamped.now(files), dataset), self._decoded(len(shard.names()))
        return self.graph.add("prepare", job, about, kind="prepare", reads=tuple(files[:1]), size=size)

    def _decoded(self, count: int) -> DiskUse:
        return DiskUse(3 * count * self.info.shape[0] * self.info.shape[1])
