"""The layouts with one folder for each class."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from workers.datasets.listing import ImageFiles, Listing, Split
from workers.datasets.pictures import SUFFIXES
from workers.errors import InputError

TRAIN_NAMES = ("train", "training")
HELD_OUT_NAMES = ("test", "testing", "val", "valid", "validation")
CLASS_INDICES_BELOW = 1000

ByClass = Mapping[str, Sequence[str]]
"""The names of each class's images."""


def split_mentioned(name: str) -> str | None:
    """The last word of a name or path that is the name of a split."""
    words = reversed(re.findall(r"[a-z]+", name.lower()))
    return next((word for word in words if word in TRAIN_NAMES + HELD_OUT_NAMES), None)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What the folder holds, less hidden files and what archivers and NAS boxes add."""
    try:
        with os.scandir(folder) as found:
            return [entry for entry in found if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
    except OSError as error:
        raise InputError(f"cannot list the folder {folder}: {error.strerror}") from error


def subfolders(folder: Path) -> list[str]:
    return sorted(entry.name for entry in _entries(folder) if entry.is_dir())


def file_names(root: Path, folder: str = "", suffixes: tuple[str, ...] = SUFFIXES) -> list[str]:
    """The images at any depth under `root / folder`, sorted, relative to `root`."""
    names: list[str] = []
    pending, seen = [f"{folder}/" if folder else ""], set()
    while pending:
        prefix = pending.pop()
        entries, status = _entries(root / prefix), (root / prefix).stat()
        if (status.st_dev, status.st_ino) in seen:  # Links can form a loop.
            continue
        seen.add((status.st_dev, status.st_ino))
        pending += sorted((f"{prefix}{entry.name}/" for entry in entries if entry.is_dir()), reverse=True)
        names += [prefix + each.name for each in entries if each.name.lower().endswith(suffixes) and not each.is_dir()]
    return sorted(names)


def images_by_class(root: Path, folder: str = "") -> ByClass:
    """A subfolder with no image is no class."""
    found = {name: file_names(root, f"{folder}/{name}" if folder else name) for name in subfolders(root / folder)}
    return {name: images for name, images in found.items() if images}


def order_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Names sorted as torchvision sorts them. Small numbers are their own indices, even where some are missing."""
    distinct = sorted(set(names))
    numbered = bool(distinct) and all(name.isdecimal() for name in distinct)
    spellings: dict[int | str, str] = {}
    for name in distinct:
        if (other := spellings.setdefault(int(name) if numbered else name.casefold(), name)) != name:
            raise InputError(f"'{other}' and '{name}' look like one class spelt in two ways. Rename one")
    if not numbered:
        return tuple(distinct)
    largest = max(map(int, distinct))
    if largest >= max(CLASS_INDICES_BELOW, 2 * len(distinct)):
        return tuple(sorted(distinct, key=int))
    return tuple(spellings.get(index, str(index)) for index in range(largest + 1))


def labelled(by_class: ByClass, classes: Sequence[str]) -> Split:
    names: list[str] = []
    labels: list[int] = []
    for label, name in enumerate(classes):
        names += by_class.get(name, [])
        labels += [label] * (len(names) - len(labels))
    return Split(names, labels)


def listing_of(root: Path, train: ByClass, held_out: ByClass, classes: tuple[str, ...] | None = None) -> Listing | None:
    """Label both splits alike. A folder of a public data set is named by one of its `classes`, or by its index."""
    if not train and not held_out:
        return None
    if classes is None:
        classes = order_classes([*train, *held_out])
    else:
        train, held_out = (_by_known_class(root, split, classes) for split in (train, held_out))
    return Listing(ImageFiles(root), classes, labelled(train, classes), labelled(held_out, classes))


def _by_known_class(root: Path, by_class: ByClass, classes: tuple[str, ...]) -> ByClass:
    known = {name: name for name in classes} | {str(index): name for index, name in enumerate(classes)}
    renamed: dict[str, list[str]] = {}
    for name, images in by_class.items():
        key = str(int(name)) if name.isdecimal() else name.lower()
        if key not in known:
            raise InputError(
                f"{root / images[0]} is in class '{name}', which this data set does not have. "
                "Check `path`, or use the `folder` data set"
            )
        renamed.setdefault(known[key], []).extend(images)
    return renamed


def read_class_folders(root: Path) -> Listing | None:
    """`<class>/` folders alone, as the training split."""
    by_class = images_by_class(root)
    splits = set(map(split_mentioned, by_class))
    if len(splits) > 1 and None not in splits:
        raise InputError(f"{', '.join(by_class)} in {root} look like splits, not classes, but hold no class folders")
    return listing_of(root, by_class, {})


def _named(root: Path, wanted: Sequence[str]) -> list[str]:
    present = subfolders(root)
    return [folder for name in wanted for folder in present if folder.lower() == name]


def training_images(root: Path) -> ByClass:
    return next(filter(None, (images_by_class(root, folder) for folder in _named(root, TRAIN_NAMES))), {})


def held_out_images(root: Path, train: ByClass, names: Sequence[str] = HELD_OUT_NAMES) -> ByClass:
    """The first held-out folder that is sorted into the training classes: an unlabelled test/ gives way to val/."""
    folders = _named(root, names)
    for folder in folders:
        found = images_by_class(root, folder)
        if found.keys() & train.keys() or (len(found) > 1 and not train):
            return found
    if train and folders:
        raise InputError(f"no subfolder of {root / folders[-1]} holds images of a class that the training folder has")
    return {}


def read_split_folders(root: Path, classes: tuple[str, ...] | None = None) -> Listing | None:
    train = training_images(root)
    return listing_of(root, train, held_out_images(root, train), classes)
