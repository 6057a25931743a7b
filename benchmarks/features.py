"""Each attack, defence and cleanser on one core, with the share of its time that is not the model's passes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch

from benchmarks.figures import CNN, VIT, Bench, Figure
from benchmarks.subjects import Splits, untrained
from benchmarks.timing import seconds_each, timed
from workers.attacks import ATTACKS
from workers.attacks.base import Attack
from workers.attacks.learnt import whole_trigger
from workers.attacks.poisoning import Backdoor
from workers.certified import CERTIFIERS
from workers.certified.base import Certifier
from workers.certified.metrics import outcomes
from workers.cleansers import CLEANSERS
from workers.cleansers.base import Cleanser
from workers.datasets.sample import CLASSES
from workers.defenses import DETECTORS
from workers.defenses.base import Defense
from workers.guard.calibration import Calibration
from workers.images import Images
from workers.inference import default_batch_size, gather
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.options import Options

IMAGES = {32: 400, 224: 20}
CHEAPER = {"trials": 4, "fpr": 0.1, "masks": 3, "steps": 4, "unlearning_lr": 1e-4}


def _attacks(bench: Bench, side: int) -> Iterator[Figure]:
    images = Splits.of(bench.sample(20, 20, 20) | {"size": side, "test_size": 32 * 128**2 // side**2}).test
    for name, kind in ATTACKS.items():
        if issubclass(kind, Attack):
            attack = kind(**{option: 1 for option in kind.model_fields if option.endswith(("epochs", "steps"))})
            trigger = whole_trigger(attack, images[:16], len(CLASSES), 0, is_trial=True)
            triggered = Backdoor(attack, trigger, CLASSES, 0).triggered(images)
            yield Figure(f"{name} at {side} px", 1e6 * seconds_each(triggered.pixels) / len(images), "us an image")


def _cheaply(kind: Callable[..., Options], side: int) -> Options:
    given = CHEAPER | {"patch_size": side // 7}
    return kind(**{option: value for option, value in given.items() if option in kind.model_fields})


def _apply(defense: Defense, model: Classifier, images: Images) -> object:
    """All that a sweep does with it, fitting included."""
    if isinstance(defense, Cleanser):
        evidence = gather(model, images, defense.needs(), 0)
        return defense.suspects(evidence | {"trusted": evidence["plain"] | {"truth": images.labels}}, images.labels)
    if isinstance(defense, Certifier):
        return outcomes(defense, gather(model, images, defense.needs(), 0), images.labels)
    return Calibration.learn(model, images, defense, 0)


def _defenses(bench: Bench, name: str, side: int) -> Iterator[Figure]:
    images = Splits.of(bench.sample(20, IMAGES[side], 20)).calibration
    certifiers = {label: kind for label, kind in CERTIFIERS.items() if label != "interval_bounds"}
    kinds = DETECTORS | certifiers | {f"{cleanser} cleanser": kind for cleanser, kind in CLEANSERS.items()}
    usual = bench.model(name, side)
    small_field = usual | {"group_cols": 1} if name == VIT else {"name": "bagnet17", "image_size": side}
    models = [untrained(Model(**options)) for options in (usual, small_field | {"pretrained": False})]
    pixels = torch.rand(default_batch_size(models[0]), 3, side, side)
    with torch.no_grad():
        one_pass = [seconds_each(partial(model, pixels), 1) / len(pixels) for model in models]
    for label, kind in kinds.items():
        which = label in ("patchguard_pp", "patchguard", "clipped_bagnet", "bagcert")
        models[which].passes = 0
        seconds, _ = timed(partial(_apply, _cheaply(kind, side), models[which], images))
        passes = models[which].passes
        note = f"{seconds:.2f} s for {passes:,} passes"
        yield Figure(f"{label}, {name} at {side} px", seconds / (passes * one_pass[which]), "times its passes", note)


def figures(bench: Bench) -> Iterator[Figure]:
    torch.set_num_threads(1)
    for side in IMAGES:
        yield from _attacks(bench, side)
    for name, side in product((VIT, CNN), IMAGES):
        yield from _defenses(bench, name, side)
