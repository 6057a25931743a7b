"""A user's own images in class folders."""

from pathlib import Path
from typing import ClassVar

from workers.datasets.class_folders import read_class_folders, read_split_folders, subfolders
from workers.datasets.listing import Listing
from workers.datasets.stored import StoredDataset
from workers.datasets.subsets import with_held_out


class Folder(StoredDataset):
    """Your own images, in one folder for each class."""

    layouts: ClassVar[str] = "train/<class>/ with test/<class>/ or val/<class>/; or <class>/ folders alone"

    def read(self, root: Path) -> Listing | None:
        listing = read_split_folders(root)
        if listing is None and not _only_wraps(root):
            listing = read_class_folders(root)
        return listing and with_held_out(listing)


def _only_wraps(root: Path) -> bool:
    inside = subfolders(root)
    return len(inside) == 1 and bool(subfolders(root / inside[0]))
