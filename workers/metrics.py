"""The figures that tables report. A figure over no images is None."""

import torch
from torch import Tensor

COLLAPSED_SHARE = 0.95
LEAST_WORKING_ASR = 0.5


def share(hits: Tensor) -> float | None:
    return int(hits.sum()) / hits.numel() if hits.numel() else None


def mid_rank(values: Tensor, reference: Tensor) -> Tensor:
    """The share of `reference` below each value; ties count half."""
    ordered, values = reference.double().sort().values, values.double().contiguous()
    below, up_to = torch.searchsorted(ordered, values), torch.searchsorted(ordered, values, right=True)
    return (below + up_to).double() / (2 * len(ordered))


def auroc(clean: Tensor, triggered: Tensor) -> float | None:
    """The chance that a triggered image outscores a clean one; ties count half."""
    return float(mid_rank(triggered, clean).mean()) if len(clean) and len(triggered) else None


def attack_success(predictions: Tensor, labels: Tensor, targets: Tensor) -> dict[str, float | None]:
    """ASR with and without the images that already belong to the target. `predictions` is (images, trials)."""
    hits = predictions == targets[:, None]
    return {"asr": share(hits[labels != targets]), "asr_all": share(hits)}


def health(margins: Tensor, predictions: Tensor, labels: Tensor, asr: float | None) -> str:
    """Whether a model's figures can be taken at face value: ok, diverged, collapsed or backdoor_failed."""
    if not margins.isfinite().all():
        return "diverged"
    favourite = predictions.mode().values
    others = labels != favourite
    if others.any() and (predictions[others] == favourite).float().mean() >= COLLAPSED_SHARE:
        return "collapsed"
    return "backdoor_failed" if asr is not None and asr < LEAST_WORKING_ASR else "ok"
