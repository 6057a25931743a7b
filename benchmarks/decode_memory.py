"""Peak memory of listing, decoding and storing a folder of 224 px JPEG files, in one process for each size.

python -m benchmarks.decode_memory [IMAGES ...]

The store takes 150 kB an image, in a temporary folder. The files are links to a few synthetic pictures.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 10
SIDE = 224


def write_folder(root: Path, count: int) -> None:
    for label in range(CLASSES):
        folder = root / str(label)
        folder.mkdir(parents=True)
        coarse = np.random.default_rng(label).integers(0, 256, (28, 28, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((SIDE, SIDE)).save(folder / "0.jpg")
        for number in range(1, count // CLASSES):
            (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def prepare(scratch: Path) -> str:
    import torch

    from orchestrator.storage.location import Location
    from orchestrator.storage.store import Product, Store
    from workers.datasets.folder import Folder

    torch.set_num_threads(1)
    store, idle, began = Store(Location.of(scratch / "results")), peak_megabytes(), time.process_time()
    shards = [shard for part in Folder(path=scratch / "images").select().shards.values() for shard in part]
    listed = time.process_time()
    for place, shard in enumerate(shards):
        images = shard.decode()
        store.put(f"prepare-{place}", Product({"pixels": images.pixels(), "labels": images.labels, "ids": images.ids}))
    count, seconds = sum(len(shard.names()) for shard in shards), time.process_time() - listed
    stored = sum(file.stat().st_size for file in (scratch / "results").rglob("*") if file.is_file()) / 1e6
    return (
        f"{count:,} images in {len(shards)} shards, {stored:,.0f} MB stored: peak {peak_megabytes():,.0f} MB, "
        f"{idle:,.0f} MB of it after imports; listing {listed - began:.2f} s, decoding {seconds:.1f} s of CPU"
    )


def main(counts: list[int]) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as process:
            write_folder(Path(scratch) / "images", count)
            print(process.submit(prepare, Path(scratch)).result(), flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [5000, 50_000])
