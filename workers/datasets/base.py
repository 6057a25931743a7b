"""What the planner asks of a data set."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from workers.images import Images
from workers.options import LATER, Count, DatasetInfo, Options
from workers.registry import Registry

Part = Literal["train", "calibration", "test"]


class Shard(ABC):
    """A picklable recipe for a few megabytes of images, decoded by one task."""

    @abstractmethod
    def names(self) -> list[str]:
        """A name for each image that does not depend on where the data set lies, such as `test/cat/12.png`."""

    @abstractmethod
    def files(self) -> list[Path]:
        """The files that `decode` reads. Their digests enter the content key, in this order."""

    @abstractmethod
    def recipe(self) -> object:
        """As JSON, all else that decides the decoded pixels and labels. No absolute path."""

    @abstractmethod
    def decode(self) -> Images:
        """The images, in the order of `names`."""


@dataclass(frozen=True)
class Selection:
    """The images that a data set's options choose. Any prefix of a part is stratified by class."""

    info: DatasetInfo
    shards: dict[Part, list[Shard]]
    crop: float | None = None
    """The central share of each image that was kept."""
    contents: dict[Part, str] | None = None
    """With `order: content`, a digest of each part's pixels and labels, which then stands for it in keys."""


class Dataset(Options):
    """Labelled images, divided into a training, a calibration and a test part."""

    mirrors: ClassVar[bool] = True
    """Whether an image keeps its class in a mirror. If not, a named recipe makes no flips."""

    path: Path | None = None
    """A folder, or an archive as it was downloaded. Without it, a public data set is downloaded."""
    train_size: Count | None = None
    """Training images; all by default."""
    calibration_size: Count | None = None
    """Clean held-out images that defences may use; by default a fifth of the held-out split, at most 1,000."""
    test_size: Count | None = None
    """Held-out images that metrics come from; by default all that calibration leaves."""
    size: Annotated[int, Field(ge=4, le=2048)] | None = None
    """Side of the square at which images are stored and triggers applied; by default the data set's own."""
    split_seed: int = 0
    """Which subsets are drawn."""
    order: Annotated[Literal["name", "content"], LATER] = "name"
    """What subsets and their order follow. By content they are the same in any layout, and a plan reads each image."""
    evaluate_on: Literal["test", "validation"] = "test"
    """With validation, spare images of the training split stand in for the test images."""
    class_order: Annotated[tuple[str, ...], Field(min_length=2)] | None = None
    """The class names in the order of your model's outputs; by default sorted, and numbers by their value."""

    @abstractmethod
    def is_present(self) -> bool:
        """Whether the files are on this machine. Downloads nothing."""

    @abstractmethod
    def expected_info(self) -> DatasetInfo:
        """The info of the complete public data set, for planning without its files."""

    @abstractmethod
    def select(self) -> Selection:
        """List the images without decoding them, after downloading the data set if no path is given."""

    def preview(self) -> Selection:
        """As `select`, of files that are present, but it writes nothing. Its shards need not decode."""
        return self.select()


DATASETS = Registry("dataset", "datasets", Dataset)
