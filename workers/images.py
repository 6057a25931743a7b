"""A labelled set of 8-bit images, held in shards that may be memory-mapped."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from workers.memory import MappedFile
from workers.randomness import hash64


def as_png(pixels: Tensor, longest_side: int | None = None) -> bytes:
    """Of one image, as uint8 of shape (3, height, width)."""
    picture, file = Image.fromarray(pixels.permute(1, 2, 0).numpy()), io.BytesIO()
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    picture.save(file, "PNG")
    return file.getvalue()


@dataclass(frozen=True)
class Images:
    """Labelled 8-bit images of one size. Indexing gives a subset, and reads no pixel."""

    shards: tuple[Tensor, ...]
    """uint8, each of shape (images, 3, height, width)."""
    starts: Tensor
    """The first row of each shard."""
    rows: Tensor
    """Where each image lies in the shards, counted through all of them."""
    labels: Tensor
    ids: Tensor
    """A hash of each image's stored pixels. Random choices follow it, and so do not follow the order."""
    edit: Callable[[Tensor, Tensor], Tensor] | None = None
    """Applied on the device to the pixels of the given rows as they are read. This is how triggers get in."""
    files: tuple[MappedFile, ...] = ()
    """If the shards are mapped, the file that each lies in."""

    @classmethod
    def of(cls, pixels: Tensor, labels: Tensor) -> "Images":
        """From uint8 `pixels` of shape (images, 3, height, width), and their `labels`."""
        pixels = pixels.contiguous()
        ids = torch.tensor([hash64(image.data) for image in pixels.numpy()], dtype=torch.int64)
        return cls.from_shards([pixels], labels.long(), ids)

    @classmethod
    def from_shards(cls, shards: Sequence[Tensor], labels: Tensor, ids: Tensor) -> "Images":
        """From `shards` of pixels, with the `labels` and `ids` of all their images in order."""
        starts = torch.tensor([0, *map(len, shards[:-1])]).cumsum(0)
        return cls(tuple(shards), starts, torch.arange(len(labels)), labels, ids)

    @classmethod
    def joined(cls, parts: Sequence["Images"]) -> "Images":
        """The `parts` as one set. They must be whole and unedited."""
        labels, ids = torch.cat([part.labels for part in parts]), torch.cat([part.ids for part in parts])
        shards = [shard for part in parts for shard in part.shards]
        return replace(cls.from_shards(shards, labels, ids), files=tuple(file for part in parts for file in part.files))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Tensor) -> "Images":
        return replace(self, rows=self.rows[index], labels=self.labels[index], ids=self.ids[index])

    @property
    def shape(self) -> tuple[int, int]:
        return self.shards[0].shape[2], self.shards[0].shape[3]

    def pixels(self, device: torch.device | str = "cpu") -> Tensor:
        """Read every image of this set into one uint8 tensor on `device`. Slice the set first."""
        on_gpu = torch.device(device).type == "cuda"
        gathered = torch.empty((len(self), 3, *self.shape), dtype=torch.uint8, pin_memory=on_gpu)
        owners, counts = (torch.bucketize(self.rows, self.starts, right=True) - 1).unique_consecutive(
            return_counts=True
        )
        runs = counts.tolist()
        for owner, rows, target in zip(owners.tolist(), self.rows.split(runs), gathered.split(runs), strict=True):
            torch.index_select(self.shards[owner], 0, rows - self.starts[owner], out=target)
            if self.files:
                self.files[owner].release()
        gathered = gathered.to(device, non_blocking=True)
        return self.edit(gathered, self.rows) if self.edit else gathered
