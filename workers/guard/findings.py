"""The columns that every table of findings starts with, and what every scanner offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch import Tensor

from workers.datasets.listing import printable
from workers.guard.inputs import Pictures
from workers.guard.output import write_table


def findings(
    names: Sequence[str],
    labels: Tensor,
    classes: Sequence[str] | None,
    columns: dict[str, Tensor],
    withheld: Tensor | None = None,
) -> pa.Table:
    label = pa.array(labels.long().contiguous().numpy(), mask=None if withheld is None else withheld.numpy())
    table = {"image": pa.array(names, pa.string()), "label": label}
    if classes:
        table["class"] = pa.array(map(printable, classes)).take(label)
    return pa.table(table | {name: values.contiguous().numpy() for name, values in columns.items()})


class Scanner(ABC):
    @abstractmethod
    def stream(self, images: Pictures, *, batch_size: int | None = None) -> Iterator[pa.Table]:
        """The findings for a few megabytes of images at a time."""

    def scan(self, images: Pictures, **options: Any) -> pa.Table:
        """One row for each of the `images`. The `options` are those of `stream`."""
        return pa.concat_tables(self.stream(images, **options))

    def scan_to(self, output: str | os.PathLike[str], images: Pictures, **options: Any) -> None:
        """As `scan` of `images` with `options`, into the .parquet or .csv file `output`, a chunk at a time."""
        write_table(self.stream(images, **options), Path(output))
