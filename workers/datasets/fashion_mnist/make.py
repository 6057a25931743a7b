"""Rebuild the subset: python workers/datasets/fashion_mnist/make.py FOLDER_WITH_THE_FOUR_IDX_FILES"""

import gzip
import sys
from pathlib import Path

import numpy as np


def read_idx(file: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


def main(source: Path) -> None:
    for name, stem, per_class in ("train", "train", 400), ("test", "t10k", 150):
        images = read_idx(source / f"{stem}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)
        labels = read_idx(source / f"{stem}-labels-idx1-ubyte.gz", header=8)
        rows = np.sort(np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)]))
        np.savez_compressed(Path(__file__).with_name(name), images=images[rows], labels=labels[rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
