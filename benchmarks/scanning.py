"""`Guard.scan` against Algorithm 1 with batched trials, on clean images and the same bare timm module."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.bare import best_setup
from benchmarks.figures import VIT, Bench, Figure, agree
from benchmarks.plain_torch import Algorithm1
from benchmarks.subjects import Splits, trained
from benchmarks.timing import in_turns
from workers.guard.guard import Guard
from workers.images import Images
from workers.models.options import Model

IMAGES_ONE_BY_ONE = 20


def _scan(guard: Guard, batches: list[Images], verdicts_only: bool) -> list[bool]:
    tables = [guard.scan(images.pixels(), verdicts_only=verdicts_only) for images in batches]
    return [flag for table in tables for flag in table["flagged"].to_pylist()]


def _verdicts(algorithm: Algorithm1, batches: list[Images], k_d: float, k_s: float) -> list[bool]:
    drops, shuffles = map(torch.cat, zip(*map(algorithm.flips, batches), strict=True))
    return ((drops > k_d) | (shuffles < k_s)).tolist()


def figures(bench: Bench) -> Iterator[Figure]:
    model, splits = Model(**bench.model(VIT, 64, epochs=2)), Splits.of(bench.sample(3000, 200, 256))
    victim, setup = trained(model, splits.poisoned), best_setup(model, "forward")
    network = setup.network(model).eval()
    network.load_state_dict(victim.network.state_dict())
    calibrate = partial(Guard.calibrate, network, splits.calibration.pixels(), victim.input_format)
    rule, fused = calibrate("patch_processing"), calibrate("fused", fpr=0.1)
    k_d, k_s = rule.describe()["k_d"], rule.describe()["k_s"]
    one_by_one = [splits.test[place : place + 1] for place in range(IMAGES_ONE_BY_ONE)]
    for how, batches in ((f"{len(splits.test)} images at once", [splits.test]), ("one image at a time", one_by_one)):
        baseline = partial(_verdicts, Algorithm1(network, model, setup), batches, k_d, k_s)
        sides = partial(_scan, rule, batches, True), partial(_scan, fused, batches, False)
        before, flags = rule.model.passes, sides[0]()
        passes = (rule.model.passes - before) / len(flags)
        agree(flags == baseline(), "the paper's rule flags other images")
        slow, with_rule, with_fused = in_turns(baseline, *sides)
        targets = (1.5, 4) if len(batches) == 1 else (None, None)
        note = f"k_d {k_d:g}, k_s {k_s:g}, {passes:.1f} of 65 passes, the same {sum(flags)} images flagged"
        yield Figure(f"The paper's rule, verdicts only, {how}", slow / with_rule, "times as fast", note, targets[0])
        note = f"{1000 * with_fused / len(flags):.1f} against {1000 * slow / len(flags):.1f} ms an image"
        yield Figure(f"fused with scores, {how}", slow / with_fused, "times as fast", note, targets[1])
