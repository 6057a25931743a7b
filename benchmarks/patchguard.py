"""CPU time per image of PatchGuard++ on BagNet-33, on one thread: whole, and its window analysis alone.

Usage: python -m benchmarks.patchguard IMAGENETTE_FOLDER [IMAGES]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from workers.certified.figures import outcomes
from workers.certified.patchguard_pp import PatchGuardPlusPlus
from workers.datasets import DATASETS
from workers.inference import default_batch_size, gather
from workers.models.build import build
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.models.windows import analyse, analyse_every_patch_size

PATCH_SIZE = 32
TAUS = (0.5, 0.6, 0.7, 0.8)


def milliseconds_each(work: Callable[[], object], count: int, repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return 1000 * (time.process_time() - start) / (count * repeats)


def evaluate(model: Classifier, folder: Path, count: int, taus: tuple[float, ...]) -> None:
    """All that a table needs: decode, extract, analyse and judge."""
    certifiers = [PatchGuardPlusPlus(patch_size=PATCH_SIZE, tau=tau) for tau in taus]
    for shard in DATASETS["imagenette"](path=folder, test_size=count).select().shards["test"]:
        images = shard.decode()
        evidence = gather(model, images, certifiers[0].needs(), seed=0)
        for certifier in certifiers:
            outcomes(certifier, evidence, images.labels)


def window_times(model: Classifier, classes: int, repeats: int) -> tuple[float, float]:
    """For one patch size and for all of them, in batches of the size that a sweep uses."""
    local = torch.randn(default_batch_size(model), classes, *model.cells())
    window = model.small_field.window(PATCH_SIZE, local.shape[2:])
    return (
        milliseconds_each(lambda: analyse(local, [window], model.arithmetic), len(local), repeats),
        milliseconds_each(lambda: analyse_every_patch_size(model, local), len(local), repeats),
    )


def main(folder: Path, count: int = 40) -> None:
    torch.set_num_threads(1)
    model = build(Model(name="bagnet33", pretrained=False), 10, {})
    for classes, repeats in ((10, 100), (1000, 2)):
        one, every = window_times(model, classes, repeats)
        print(f"windows, {classes} classes: {one:.3f} ms for one patch size, {every:.2f} ms for all")
    print(f"whole, one tau: {milliseconds_each(lambda: evaluate(model, folder, count, TAUS[:1]), count):.0f} ms")
    print(f"whole, four taus: {milliseconds_each(lambda: evaluate(model, folder, count, TAUS), count):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
