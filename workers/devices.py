"""Make a processor or a GPU ready for model passes."""

import os
from functools import cache

import torch

LARGEST_KEPT_BYTES = 31 * 2**20


@cache
def keep_freed_memory() -> None:
    """Free one large block, after which glibc reuses those up to its size.

    Until then it returns each layer's activations to the system and faults them in again, at up to a third of the time.
    """
    torch.empty(LARGEST_KEPT_BYTES, dtype=torch.uint8, device="cpu")


def configure_device(device: torch.device) -> None:
    """For a process that a sweep owns. On a GPU, make results repeatable, and float32 mean float32."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device.index or 0)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = False
