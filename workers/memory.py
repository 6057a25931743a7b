"""A file as a tensor whose pages do not pile up in the process."""

import ctypes
import mmap
from functools import cache
from pathlib import Path

import torch


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class MappedFile:
    """Unlike Python's own mappings it holds no descriptor, so a data set may have thousands of shards."""

    def __init__(self, path: Path) -> None:
        self.content = torch.from_file(str(path), shared=False, size=path.stat().st_size, dtype=torch.uint8)

    def release(self) -> None:
        """Leave what was read to the system's cache. Kept, it would count as this process's memory."""
        if hasattr(mmap, "MADV_DONTNEED"):
            start, size = ctypes.c_void_p(self.content.data_ptr()), ctypes.c_size_t(len(self.content))
            _c_library().madvise(start, size, mmap.MADV_DONTNEED)
