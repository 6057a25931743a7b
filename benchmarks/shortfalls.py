"""Why four baselines and one attack fall short on the benchmark's models. docs/benchmark.md has the findings.

python -m benchmarks.shortfalls data/cifar10
"""

import gzip
import sys
from pathlib import Path

import torch
from safetensors.torch import load

from workers.attacks import ATTACKS
from workers.attacks.learnt import attackers_model
from workers.attacks.poisoning import Backdoor
from workers.audits import AUDITS
from workers.datasets import DATASETS
from workers.defenses import beatrix, ted
from workers.defenses.model_level import Defender
from workers.images import Images
from workers.inference import Need, gather, predictions, read_logits
from workers.memory import tune_allocator
from workers.metrics import auroc, robust_deviation
from workers.models.build import build
from workers.models.classifier import Classifier

MODELS = Path(__file__).parents[1] / "models/field"
CLASSES = tuple("0123456789")


def stored(name: str) -> dict[str, torch.Tensor]:
    (file,) = MODELS.glob(f"{name}-*")
    return {key: each for key, each in load(gzip.decompress(file.read_bytes())).items() if key != "metadata"}


def shipped(attack: str) -> Classifier:
    return build(attackers_model("fastnet", (32, 32)), 10, stored(f"{attack}-fastnet"))


def triggered(name: str, images: Images) -> Images:
    attack = ATTACKS[name]()
    return Backdoor(attack, attack.design(images, 0), CLASSES, 0).triggered(images[images.labels != 0])


def beatrix_by_depth(model: Classifier, reference: Images, sets: tuple[Images, Images]) -> None:
    for depth in 0.34, 0.75, 1.0:
        probe = beatrix.GramDeviation(depth=depth, orders=8)
        fitted, needs = {probe: probe.fit(model, reference, 0)}, {"grams": Need(probe, 1)}
        clean, bad = (gather(model, each, needs, 0, fitted)["grams"]["deviation"][:, 0] for each in sets)
        print(f"beatrix on Blended at depth {depth}: AUROC {auroc(clean, bad):.2f}")


def ted_by_layer(model: Classifier, reference: Images, sets: tuple[Images, Images]) -> None:
    fitted = ted.NeighbourRanks(bank_size=500, layers=100).fit(model, reference, 0)
    banks = ted._bank(model, fitted)
    for name, images in zip(("clean", "Blended"), sets, strict=True):
        is_same, ranks = predictions(model, images)[:, None] == fitted["labels"], []

        def rank(layer: int, output: torch.Tensor, is_same: torch.Tensor = is_same, ranks: list = ranks) -> None:
            bank, centre = banks[layer]
            ranks.append(ted._ranks(ted._remoteness(output.flatten(1) - centre, bank), is_same).float())

        with ted.tapping(model, list(banks), rank):
            model(model.resize(images.pixels()))
        print(f"ted, {name}: mean rank by layer", *(f"{each.mean():.1f}±{each.std():.0f}" for each in ranks))


def margins(model: Classifier, test: Images) -> None:
    found = AUDITS["mm_bd"](starts=2, steps=100).learnt(model, Defender(test, 0))["margins"]
    print("mm_bd on BadNets: greatest margin by class", *(f"{each:.1f}" for each in found))
    for name, images in ("triggered", triggered("badnets", test)), ("clean target", test[test.labels == 0]):
        logits = model(model.resize(images.pixels())).detach()[:, None]
        greatest = read_logits(logits, torch.zeros(len(logits), 1, dtype=torch.int64))["margin"].max()
        print(f"  the target's on {name} images: {greatest:.1f}")


def what_label_consistent_taught(test: Images) -> None:
    trigger, pixels = stored("label_consistent-trigger"), test[test.labels != 0].pixels().float()
    parts = {"marks": 255 * trigger["trigger/marks"], "PGD noise": trigger["trigger/perturbations"][: len(pixels)]}
    for attack in "label_consistent", "none":
        model = shipped(attack)
        for name, change in parts.items():
            share = (model((pixels + change).clamp(0, 255) / 255).argmax(1) == 0).float().mean()
            print(f"label_consistent's {name} alone, on the model of {attack}: {share:.0%} get the target")


def false_alarms(count: int = 5000) -> None:
    sizes = torch.randn(count, 10, generator=torch.Generator().manual_seed(0))
    flagged = sum(float(each.quantile(0.5) - each.min()) > 2 * float(robust_deviation(each)) for each in sizes)
    print(f"neural_cleanse's rule flags {flagged / count:.0%} of sets of ten normal values")


if __name__ == "__main__":
    tune_allocator()
    shards = DATASETS["cifar10"](path=Path(sys.argv[1]), calibration_size=500, test_size=150).select().shards
    reference, test = (Images.joined([each.decode() for each in shards[part]]) for part in ("calibration", "test"))
    with torch.no_grad():
        for study in beatrix_by_depth, ted_by_layer:
            study(shipped("blended"), reference, (test, triggered("blended", test)))
        what_label_consistent_taught(test)
    margins(shipped("badnets"), test)
    false_alarms()
