"""Labels that come from a text file beside the images."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from workers.datasets.class_folders import ByClass
from workers.errors import InputError

Row = tuple[int, str, str]
"""A line number, an image and its class."""


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file} as UTF-8 text: {error}") from error


def _cells(file: Path, line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"cannot read {file} as a table: {error}") from error


def table_rows(file: Path, image_columns: Sequence[str], class_column: str) -> Iterator[Row]:
    """The rows under the first line that names both columns, between commas, semicolons or tabs."""
    lines = _lines(file)
    for header, line in enumerate(lines, start=1):
        for delimiter in ",;\t":
            titles = [re.sub(r"[ _]", "", title.lower()) for title in _cells(file, line, delimiter)]
            images = [titles.index(name.lower()) for name in image_columns if name.lower() in titles]
            if images and class_column.lower() in titles:
                for number, row in enumerate(lines[header:], start=header + 1):
                    cells = _cells(file, row, delimiter) + [""] * len(titles)
                    yield number, cells[images[0]], cells[titles.index(class_column.lower())]
                return
    raise InputError(f"{file} has no header with the columns {' or '.join(image_columns)}, and {class_column}")


def spaced_rows(file: Path) -> Iterator[Row]:
    """The first two words of each line."""
    for number, line in enumerate(_lines(file), start=1):
        image, name, *_ = [*re.findall(r'[^\s,;"]+', line), "", ""]
        yield number, image, name


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem


def annotated(images: Sequence[str], rows: Iterator[Row], file: Path) -> ByClass:
    """Match by file name without folder or suffix. Rows for absent images are passed over, so subsets work."""
    wanted = {_stem(image) for image in images}
    class_of: dict[str, str] = {}
    for number, image, cell in rows:
        if (stem := _stem(image)) not in wanted:
            continue
        if not cell:
            raise InputError(f"{file}, line {number}: {image} has no class")
        # ImageNet's file follows the class with its boxes, and spreadsheets write 9 as 9.0.
        name = cell.split()[0].removesuffix(".0")
        if class_of.setdefault(stem, name) != name:
            raise InputError(f"{file}, line {number}: {image} is in class {name}, but earlier in {class_of[stem]}")
    by_class: dict[str, list[str]] = {}
    for image in images:
        if (stem := _stem(image)) not in class_of:
            raise InputError(f"{file} gives no class for {image}")
        by_class.setdefault(class_of[stem], []).append(image)
    return by_class
