"""A user's own images in class folders."""

from workers.datasets.base import Dataset, Selection
from workers.datasets.class_folders import read_split_folders
from workers.datasets.pictures import Frame, common_shape
from workers.datasets.subsets import choose
from workers.errors import InputError
from workers.options import Facts


class Folder(Dataset):
    """Your own images, in one folder for each class."""

    def is_present(self) -> bool:
        return self.path is not None and self.path.exists()

    def expected_facts(self) -> Facts:
        raise InputError(f"There is nothing at {self.path}.")

    def select(self) -> Selection:
        if self.path is None or not self.path.exists():
            raise InputError(f"There is nothing at {self.path}.")
        listing = read_split_folders(self.path)
        shape = (
            (self.size, self.size) if self.size else common_shape(listing.source.shapes(listing.held_out.names[:64]))
        )
        return choose(self, listing, Frame(shape))


class Cifar10(Folder):
    """CIFAR-10."""
