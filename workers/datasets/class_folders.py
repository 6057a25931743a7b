"""The layout with one folder for each class."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from workers.datasets.listing import ImageFiles, Listing, Split
from workers.datasets.pictures import SUFFIXES
from workers.errors import InputError

TRAIN_NAMES = ("train", "training")
HELD_OUT_NAMES = ("test", "testing", "val", "valid", "validation")


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What the folder holds, less hidden files and what archivers and NAS boxes add."""
    try:
        with os.scandir(folder) as found:
            return [entry for entry in found if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error


def subfolders(folder: Path) -> list[str]:
    return sorted(entry.name for entry in entries(folder) if entry.is_dir())


def image_names(root: Path, folder: str = "") -> list[str]:
    """The images at any depth under `root / folder`, sorted, relative to `root`."""
    names: list[str] = []
    pending, seen = [f"{folder}/" if folder else ""], set()
    while pending:
        prefix = pending.pop()
        status = (root / prefix).stat()
        if (status.st_dev, status.st_ino) in seen:  # Links can form a loop.
            continue
        seen.add((status.st_dev, status.st_ino))
        for entry in entries(root / prefix):
            if entry.is_dir():
                pending.append(f"{prefix}{entry.name}/")
            elif entry.name.lower().endswith(SUFFIXES):
                names.append(prefix + entry.name)
        pending.sort(reverse=True)
    return sorted(names)


def images_by_class(root: Path, folder: str = "") -> dict[str, list[str]]:
    return {name: image_names(root, f"{folder}/{name}" if folder else name) for name in subfolders(root / folder)}


def order_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers in numeric order, and other names sorted as torchvision sorts them."""
    distinct = set(names)
    if all(name.isdecimal() for name in distinct):
        return tuple(sorted(distinct, key=lambda name: (int(name), name)))
    return tuple(sorted(distinct))


def labelled(by_class: dict[str, list[str]], classes: Sequence[str]) -> Split:
    names: list[str] = []
    labels: list[int] = []
    for label, name in enumerate(classes):
        names += by_class.get(name, [])
        labels += [label] * (len(names) - len(labels))
    return Split(names, labels)


def read_split_folders(root: Path) -> Listing:
    train, held_out = (
        images_by_class(root, "train"),
        images_by_class(root, "test" if (root / "test").exists() else "val"),
    )
    classes = order_classes([*train, *held_out])
    return Listing(ImageFiles(root), classes, labelled(train, classes), labelled(held_out, classes))
