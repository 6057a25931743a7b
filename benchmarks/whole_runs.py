"""Whole runs of five minutes or more on 2 cores, start-up and report included, against the limit."""

from collections.abc import Iterator

from benchmarks.bare import limit
from benchmarks.command import Run
from benchmarks.figures import CNN, VIT, Bench, Figure
from workers.models.options import Model


def figures(bench: Bench) -> Iterator[Figure]:
    studies = {
        "Four ViT-Ti in bfloat16": ([0, 1, 2, 3], bench.model(VIT, 96, epochs=3, precision="bfloat16"), 320),
        "One ViT-Ti": ([0], bench.model(VIT, 128, epochs=4), 380),
        "One ResNet18": ([0], bench.model(CNN, 128, epochs=4), 340),
    }
    for place, (what, (seeds, model, held_out)) in enumerate(studies.items()):
        dataset = bench.sample(4000, held_out, held_out)
        sections = {"seeds": seeds, "datasets": [dataset], "attacks": ["blended"], "models": [model]}
        run = Run.of(sections | {"defenses": ["patch_processing"]}, bench.scratch / str(place))
        trained, scored = run.passes("train"), run.passes("score")
        floor = limit(Model(**model), trained, scored)
        note = f"{run.cost.seconds:.0f} s against {floor:.0f} s for {trained:,} training and {scored:,} scoring passes"
        yield Figure(what, run.cost.seconds / floor, "times the limit", note, most=1.15)
