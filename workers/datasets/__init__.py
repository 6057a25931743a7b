"""Data sets."""

from workers.datasets.base import Dataset
from workers.datasets.folder import Cifar10, Folder
from workers.datasets.sample import Sample

DATASETS: dict[str, type[Dataset]] = {"sample": Sample, "cifar10": Cifar10, "folder": Folder}
