"""Data sets that are read from a path, and the public ones among them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from workers.datasets.archives import ARCHIVE_SUFFIXES, Download, download, is_archive, unpack, unpacked_folder
from workers.datasets.base import Dataset, Selection
from workers.datasets.class_names import places_in
from workers.datasets.listing import Listing
from workers.datasets.packed import look_into
from workers.datasets.pictures import Frame, common_shape
from workers.datasets.subsets import choose, choose_sizes, prefix_counts
from workers.datasets.walking import subfolders
from workers.errors import InputError
from workers.options import DatasetInfo

DEEPEST_WRAPPING = 4

Unpack = Callable[[Sequence[Path]], Path]
"""Gives the folder with the contents of some archives."""


class StoredDataset(Dataset):
    """A data set in files, which are listed when a run is planned and decoded by its tasks."""

    layouts: ClassVar[str]
    """What `read` looks for, in words."""
    wrappers: ClassVar[tuple[str, ...]] = ()
    """Subfolders, in lower case, that may hold the data set. A folder's only subfolder always may."""
    file_suffixes: ClassVar[tuple[str, ...]] = ()
    """Those of a file that may be the whole data set, and is then what `read` gets."""

    @abstractmethod
    def read(self, root: Path) -> Listing | None:
        """What lies right in the folder `root`, or None if it has none of the layouts."""

    def is_present(self) -> bool:
        return self.path is not None and self.path.exists()

    def expected_info(self) -> DatasetInfo:
        raise self._absent()

    def select(self) -> Selection:
        return self._select(self.listing(unpack))

    def preview(self) -> Selection:
        with ExitStack() as stack:

            def contents(archives: Sequence[Path]) -> Path:
                return folder if (folder := unpacked_folder(archives)).is_dir() else look_into(archives, stack)

            return self._select(self.listing(contents))

    def _select(self, listing: Listing) -> Selection:
        if len({*listing.train.labels, *listing.held_out.labels}) < 2:
            raise InputError(f"{listing.source.root} has images of fewer than 2 classes. Looked for {self.layouts}")
        if not listing.held_out:
            raise InputError(f"{listing.source.root} has no labelled held-out images. Looked for {self.layouts}")
        listing.source.check((listing.train or listing.held_out).names)
        return choose(self, listing, self.frame(listing))

    def frame(self, listing: Listing) -> Frame:
        """The size at which the images of `listing` are stored."""
        if self.size:
            return Frame((self.size, self.size))
        return Frame(common_shape(listing.source.some_shapes((listing.train or listing.held_out).names)))

    def listing(self, contents: Unpack = unpack) -> Listing:
        """Find the images. `contents` gives the folder that some archives unpack to."""
        for place in self.places(contents):
            for root in self._unwrapped(place, DEEPEST_WRAPPING):
                if listing := self.read(root):
                    return listing
        raise InputError(f"{self.path or place} has none of this data set's layouts. Looked for {self.layouts}")

    def places(self, contents: Unpack) -> Iterator[Path]:
        """The folders to search, in turn. `contents` gives the folder that some archives unpack to."""
        if self.path is None or not self.path.exists():
            raise self._absent()
        if self.path.is_dir() or self.path.suffix.lower() in self.file_suffixes:
            yield self.path.absolute()
        elif is_archive(self.path):
            yield contents([self.path])
        else:
            raise InputError(
                f"{self.path} is neither a folder nor an archive ({', '.join(ARCHIVE_SUFFIXES)}). "
                f"Looked for {self.layouts}"
            )

    def _unwrapped(self, folder: Path, depth: int) -> Iterator[Path]:
        yield folder
        inside = subfolders(folder) if depth and folder.is_dir() else []
        for name in inside:
            if len(inside) == 1 or name.lower() in self.wrappers:
                yield from self._unwrapped(folder / name, depth - 1)

    def _absent(self) -> InputError:
        problem = f"there is nothing at {self.path}" if self.path else "this data set needs a `path`"
        return InputError(f"{problem}. Give a folder or an archive with {self.layouts}")


class PublicDataset(StoredDataset):
    downloads: ClassVar[tuple[Download, ...]] = ()
    side: ClassVar[int]
    crop: ClassVar[float | None] = None
    held_out_size: ClassVar[int]

    @abstractmethod
    def train_counts(self) -> dict[str, int]:
        """The classes of the complete data set, in order, with their numbers of training images."""

    def is_present(self) -> bool:
        if self.path or not self.downloads:
            return super().is_present()
        return all(each.file.is_file() for each in self.downloads)

    def expected_info(self) -> DatasetInfo:
        counts = self.train_counts()
        if self.class_order:
            by_place = {place: counts[name] for name, place in places_in(self.class_order, counts).items()}
            counts = {name: by_place.get(place, 0) for place, name in enumerate(self.class_order)}
        sizes = choose_sizes(self, sum(counts.values()), self.held_out_size)
        chosen = prefix_counts(list(counts.values()), sizes.train)
        return DatasetInfo(tuple(counts), self.frame().shape, chosen, sizes.calibration, sizes.test)

    def frame(self, listing: Listing | None = None) -> Frame:
        side = self.size or self.side
        return Frame((side, side), self.crop)

    def places(self, contents: Unpack) -> Iterator[Path]:
        if self.path is None and self.downloads:
            files = [each.file for each in self.downloads]
            # Checksumming gigabytes at every run would be slow, and an untouched file that was unpacked has passed.
            checked = self.is_present() and unpacked_folder(files).is_dir()
            yield contents(files if checked or contents is not unpack else download(self.downloads))
            return
        yield from super().places(contents)
        beside = [self.path / each.name for each in self.downloads if self.path]
        if beside and all(map(is_archive, beside)):
            yield contents(beside)
