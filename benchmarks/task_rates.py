"""Training and scoring tasks, loading and storing included, against the bare model. Both keep all cores busy."""

from collections.abc import Iterator

from benchmarks.bare import Kind, cores, rate_per_core
from benchmarks.command import Run
from benchmarks.figures import CNN, VIT, Bench, Figure
from workers.models.options import Model

STUDIES = (
    (VIT, 32, "float32", 12_000, 300),
    (VIT, 224, "float32", 480, 20),
    (VIT, 224, "bfloat16", 2000, 40),
    (CNN, 32, "float32", 20_000, 600),
    (CNN, 224, "float32", 1024, 20),
    (CNN, 224, "bfloat16", 2000, 40),
)
"""Each with the training passes and held-out images that keep a core busy for half a minute to a minute."""
STAGES: dict[str, Kind] = {"train": "step", "score": "forward"}


def figures(bench: Bench) -> Iterator[Figure]:
    for place, (name, size, precision, train, held_out) in enumerate(STUDIES):
        epochs, trials = (5, 32) if size == 32 else (1, 16)
        model = bench.model(name, size, epochs=epochs, precision=precision)
        spec = {
            "seeds": list(range(cores())),
            "datasets": [bench.sample(train // epochs, held_out, held_out)],
            "models": [model],
        }
        spec |= {"attacks": ["blended"], "defenses": [{"name": "patch_processing", "trials": trials}]}
        tasks = Run.of(spec, bench.scratch / str(place)).table("tasks")
        for stage, kind in STAGES.items():
            done = tasks.filter(stage=stage)
            ours, bare = done["forward_images"].sum() / done["seconds"].sum(), rate_per_core(Model(**model), kind)
            what, note = f"{name} at {size} px in {precision}, {stage}", f"{ours:,.1f} against {bare:,.1f} images/s"
            yield Figure(what, 100 * ours / bare, "% of the bare rate", note, least=95)
