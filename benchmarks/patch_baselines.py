"""Labels and certificates of the recovery defences beside PatchGuard's code, on the same random logits.

python -m benchmarks.patch_baselines CHECKOUT    # of inspire-group/PatchGuard
"""

import runpy
import sys
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from workers.certified import CERTIFIERS
from workers.certified.cells import BandCells, FieldCells
from workers.models.build import build
from workers.models.options import Model

COUNT, CLASSES = 200, 10


def random_logits(cells: int, spread: float) -> Tensor:
    """Each image leans towards one class, some enough for a certificate."""
    lean = torch.nn.functional.one_hot(torch.arange(COUNT) % CLASSES) * 2 * torch.rand(COUNT, 1)
    return spread * (torch.randn(COUNT, CLASSES, cells) + lean[:, :, None] ** 2)


def answers(theirs: dict[str, Any]) -> Iterator[tuple[str, Any, Tensor, Tensor]]:
    """Our decisions, and their labels and certificates."""
    bagnet = build(Model(name="bagnet17", pretrained=False, image_size=128), CLASSES, {})
    inside, (side, _) = FieldCells(bagnet, 16, bagnet.cells()).inside, bagnet.cells()
    window, logits = {"window_shape": bagnet.small_field.window(16, (side, side))}, random_logits(side**2, 10)
    maps = logits.mT.unflatten(1, (side, side)).double().numpy()
    for name, defend, prove, options in (
        ("patchguard", "masking_defense", "provable_masking", window),
        ("clipped_bagnet", "clipping_defense", "provable_clipping", {}),
    ):
        labels = [theirs[defend](each, **options) for each in maps]
        proved = [theirs[prove](each, label, **window) == 2 for each, label in zip(maps, labels, strict=True)]
        ours = CERTIFIERS[name](patch_size=16).decisions(logits, inside, "float32")
        yield name, ours, torch.tensor(labels), torch.tensor(proved)

    inside, logits = BandCells(build(Model(name="fastnet"), CLASSES, {}), 5, 4, 1).inside, random_logits(32, 2)
    images, bands = torch.zeros(COUNT, 3, 32, 32), iter(2 * logits.unbind(2))
    ours = CERTIFIERS["derandomized_smoothing"](patch_size=5).decisions(logits, inside, "float32")
    yield "derandomized_smoothing", ours, *theirs["ds"](images, lambda _: next(bands), 4, 5, CLASSES)
    ours = CERTIFIERS["patchguard"](patch_size=5, band=4).decisions(logits, inside, "float32")
    proved, agrees = theirs["masking_ds"](images, ours.label.numpy(), lambda _: next(bands), 4, 5)
    yield "patchguard on bands", ours, torch.where(torch.tensor(agrees), ours.label, -1), torch.tensor(proved) == 2


if __name__ == "__main__":
    torch.manual_seed(0)
    with patch.object(Tensor, "cuda", lambda self: self):
        for name, ours, labels, proved in answers(runpy.run_path(f"{sys.argv[1]}/utils/defense_utils.py")):
            counts = ours.label == labels, ours.certified & proved, ours.certified & ~proved, ~ours.certified & proved
            words = "equal labels", "certified by both", "by ours alone", "by theirs alone"
            print(f"{name}, of {COUNT}:", ", ".join(f"{int(n.sum())} {w}" for n, w in zip(counts, words, strict=True)))
