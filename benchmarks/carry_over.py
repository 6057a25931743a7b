"""`fused`, at its defaults, on CIFAR-10 models that other people trained, and on mildly shifted clean images."""

import argparse
import io
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur, pil_to_tensor, to_pil_image

from benchmarks.authors import SIDE, shuffled_images
from patchsweep import Guard, InputFormat, repair
from workers.guard.borrowing import as_classifier
from workers.images import Images
from workers.inference import accuracy, predictions
from workers.metrics import share

CLEAN, SCANNED, TESTED = 1000, 400, 2000


def _jpeg(pixels: Tensor, quality: int) -> Tensor:
    def saved(image: Tensor) -> Tensor:
        to_pil_image(image).save(file := io.BytesIO(), "JPEG", quality=quality)
        return pil_to_tensor(Image.open(file))

    return torch.stack([saved(image) for image in pixels])


SHIFTS: dict[str, Callable[[Tensor], Tensor]] = {
    "clean": lambda pixels: pixels,
    "JPEG 90": lambda pixels: _jpeg(pixels, 90),
    "JPEG 75": lambda pixels: _jpeg(pixels, 75),
    "blur 0.5": lambda pixels: gaussian_blur(pixels, [3, 3], [0.5, 0.5]),
}


def figures(case: Any, clean: Images, test: Images) -> Iterator[tuple[str, float | None]]:
    model, takes = case.model(), InputFormat(SIDE, case.mean, case.std)
    guard = Guard.calibrate(model, clean.pixels(), takes, labels=clean.labels)

    def flagged(pixels: Tensor) -> float | None:
        return share(torch.tensor(guard.scan(pixels[:SCANNED])["flagged"].to_pylist()))

    yield from ((f"flagged, {name}", flagged(shift(test[:SCANNED].pixels()))) for name, shift in SHIFTS.items())
    models = {"before": model, "after": repair(model, clean.pixels(), takes, labels=clean.labels, progress=False)}
    classifiers = {when: as_classifier(each, takes) for when, each in models.items()}
    yield from ((f"accuracy {when}", accuracy(each, test)) for when, each in classifiers.items())
    if case.trigger:
        others = test[test.labels != case.target]
        triggered = Images.of(case.trigger(others.pixels()), others.labels)
        yield "flagged, triggered", flagged(triggered.pixels())
        yield from ((f"ASR {when}", share(predictions(m, triggered) == case.target)) for when, m in classifiers.items())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.carry_over", description=__doc__)
    parser.add_argument("models", type=Path, help="as for benchmarks.authors")
    parser.add_argument("images", type=Path, help="CIFAR-10's test images, in class folders")
    given = parser.parse_args()
    images = shuffled_images(given.images)
    for case in runpy.run_path(str(given.models))["CASES"]:
        for name, value in figures(case, images[:CLEAN], images[CLEAN : CLEAN + TESTED]):
            print(f"{case.name:26}{name:22}{value:.3f}", flush=True)


if __name__ == "__main__":
    main()
