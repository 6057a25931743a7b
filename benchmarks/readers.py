"""Each reader on one core beside Pillow alone, and the memory that decoding a large folder takes.

The public data sets are timed if they are in the data folder. The folder and Parquet inputs are synthetic JPEG files.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from pyarrow import parquet

from benchmarks.command import Run
from benchmarks.figures import Bench, Figure
from benchmarks.timing import in_turns, timed
from workers.datasets import DATASETS
from workers.datasets.base import Dataset

CLASSES = 10
IMAGES = 1000
PUBLIC = {"cifar10": "cifar10", "gtsrb": "gtsrb", "tiny_imagenet": "tiny-imagenet-200"}
PUBLIC |= {"imagenette": "imagenette2-160", "imagenet": "imagenet"}


def _write_folder(root: Path, count: int, side: int) -> Path:
    """The files are links to one picture of each class."""
    for label in range(CLASSES):
        (folder := root / str(label)).mkdir(parents=True)
        coarse = np.random.default_rng(label).integers(0, 256, (side // 8, side // 8, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((side, side)).save(folder / "0.jpg")
        for number in range(1, count // CLASSES):
            os.link(folder / "0.jpg", folder / f"{number}.jpg")
    return root


def _as_parquet(folder: Path) -> Path:
    rows = [{"image": {"bytes": file.read_bytes()}, "label": int(file.parent.name)} for file in folder.rglob("*.jpg")]
    parquet.write_table(pa.Table.from_pylist(rows), folder.with_suffix(".parquet"), row_group_size=100)
    return folder.with_suffix(".parquet")


def _pillow(files: list[Path], side: int) -> None:
    for file in files:
        np.asarray(Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BILINEAR))


def _reader(what: str, dataset: Dataset) -> Figure:
    listing, selection = timed(dataset.select)
    shards, count = selection.shards["train"], selection.info.train_size
    files = [file for shard in shards for file in shard.files()]
    sides = [lambda: [shard.decode() for shard in shards]]
    sides += [partial(_pillow, files, selection.info.shape[0])] if len(files) == count else []
    ours, *pillow = in_turns(*sides)
    note = f"listing {listing:.2f} s" + "".join(f"; Pillow alone {count / seconds:,.0f}" for seconds in pillow)
    return Figure(f"{what} at {selection.info.shape[0]} px", count / ours, "images/s", note)


def _memory(bench: Bench, count: int) -> tuple[float, float]:
    """A run that decodes the images, and passes them through a tiny model."""
    dataset = {"name": "folder", "path": str(_write_folder(bench.scratch / str(count), count, 224))}
    model = {"name": "test_vit", "pretrained": False, "image_size": 32, "epochs": 1, "batch_size": 64}
    run = Run.of({"datasets": [dataset], "models": [model]}, bench.scratch / f"results-{count}")
    return run.table("tasks").filter(stage="prepare")["seconds"].sum(), run.cost.megabytes


def figures(bench: Bench) -> Iterator[Figure]:
    torch.set_num_threads(1)
    count = bench.images(IMAGES)
    yield _reader("sample", DATASETS["sample"](train_size=count))
    for name, folder in PUBLIC.items():
        if (bench.data / folder).exists():
            yield _reader(name, DATASETS[name](path=bench.data / folder, train_size=count))
    for side in (32, 224):
        folder = _write_folder(bench.scratch / f"side-{side}", 2 * count, side)
        for name, path in (("folder", folder), ("parquet", _as_parquet(folder))):
            yield _reader(name, DATASETS[name](path=path, train_size=count))
    (quick, small), (slow, large) = (_memory(bench, bench.images(count)) for count in (3000, 30_000))
    what = "Ten times the 224 px files"
    yield Figure(what, slow / quick, "times the decoding time", f"{quick:.1f} and {slow:.1f} s", most=11)
    yield Figure(what, large / small, "times a worker's peak memory", f"{small:,.0f} and {large:,.0f} MB", most=1.5)
