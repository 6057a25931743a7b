"""PyTorch's settings for a process that a sweep owns."""

import os

import torch


def configure_device(device: torch.device) -> None:
    """On a GPU, make results repeatable, and float32 mean float32."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device.index or 0)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = False
