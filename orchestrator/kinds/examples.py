"""The illustrate stage: the pictures of examples.parquet. It makes no forward pass.

However many settings are swept, a subject gets five views of one image and, for each kind of detector at one of its
settings, at most three misses and three false alarms.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar

import polars as pl
from torch import Tensor, nn

from orchestrator.analysis.usual import most_usual
from orchestrator.context import Context
from orchestrator.graph import Job, RowSource
from orchestrator.keys import Key
from orchestrator.kinds.base import EvaluationKind, Table, columns
from orchestrator.results.glossary import usual_values
from orchestrator.spec.sections import DEFENSE
from orchestrator.stages.attacked import Attacked
from orchestrator.stages.data import ImageSet
from orchestrator.stages.victim import Victim
from orchestrator.storage.store import Artifact
from workers.defenses.patch_processing import PatchProcessing
from workers.images import Images, as_png
from workers.inference import Batch
from workers.models.classifier import Classifier
from workers.models.input_format import InputFormat
from workers.randomness import Draws

MISTAKES_OF_EACH_KIND = 3
VIEW_SIDE = 128
MISTAKE_SIDE = 64


def _artifact(rows: list[dict[str, Any]]) -> Artifact:
    return Artifact(tables={"examples": pl.DataFrame(rows).with_columns(setting=0)} if rows else {})


@dataclass(frozen=True)
class Views(Job):
    """One test image as it is, with the trigger, and as the model sees it in the first trial of the paper's probes."""

    version: ClassVar[int] = 2

    clean: ImageSet
    attack: Attacked | None
    takes: InputFormat
    classes: tuple[str, ...]
    seed: int

    def run(self, context: Context) -> Artifact:
        source, clean, index, views, gain = self.clean, self.clean.open(context), 0, {}, None
        if attack := self.attack:
            source, labels = attack.triggered, attack.triggered.open(context).labels
            index = int(attack.aim(labels).counted.byte().argmax())
        shown = source.open(context)[index : index + 1]
        # Another tool's triggered images are not tied to clean ones.
        if len(original := clean[clean.ids == shown.ids]):
            views["clean"] = original[:1].pixels()[0]
        if attack:
            views["triggered"] = shown.pixels()[0]
        if len(views) == 2:
            change = (views["triggered"].int() - views["clean"].int()).abs()
            gain = 255 / max(1, int(change.max()))
            views["difference"] = (change * 255 // change.max().clamp(min=1)).byte()
        shared = {"image": source.names(context)[index], "true_class": self.classes[int(shown.labels)]}
        views |= self._perturbed(shown)
        rows = [shared | {"kind": kind, "png": as_png(pixels, VIEW_SIDE)} for kind, pixels in views.items()]
        return _artifact([row | {"score": gain if row["kind"] == "difference" else None} for row in rows])

    def _perturbed(self, image: Images) -> dict[str, Tensor]:
        resizer = Classifier(nn.Identity(), self.takes)
        batch = Batch(resizer, image.pixels(), image.labels, Draws(self.seed, image.ids), {})
        probes = PatchProcessing().probes()
        kinds = {"dropped": probes["drop"].probe, "shuffled": probes["shuffle"].probe}
        return {kind: (probe.view(batch, 0)[0] * 255).round().byte() for kind, probe in kinds.items()}


@dataclass(frozen=True)
class Mistakes(Job):
    """A setting's worst errors: the unflagged triggered images of lowest score, and flagged clean ones of highest."""

    threshold: Key
    setting: int
    clean: ImageSet
    triggered: ImageSet | None
    classes: tuple[str, ...]

    def run(self, context: Context) -> Artifact:
        stored = context.store.get(self.threshold)
        if "scores" not in stored.table_names:
            return _artifact([])
        scores = stored.table("scores").filter(setting=self.setting).sort("score", "image")
        alarms = scores.filter(split="clean", flagged=True).reverse()
        rows = self._rows("false_alarm", alarms, self.clean, context)
        if self.triggered:
            rows += self._rows("miss", scores.filter(split="triggered", flagged=False), self.triggered, context)
        return _artifact(rows)

    def _rows(self, kind: str, scores: pl.DataFrame, source: ImageSet, context: Context) -> list[dict[str, Any]]:
        images, names = source.open(context), source.names(context)
        return [
            {
                "kind": kind,
                "image": row["image"],
                "true_class": self.classes[row["label"]],
                "predicted_class": self.classes[row["prediction"]],
                "score": row["score"],
                "png": as_png(images[(index := names.index(row["image"])) : index + 1].pixels()[0], MISTAKE_SIDE),
            }
            for row in scores.head(MISTAKES_OF_EACH_KIND).iter_rows(named=True)
        ]


def _thresholds(victim: Victim) -> list[RowSource]:
    """This subject's row sources are the last in the graph."""
    sources = victim.graph.row_sources
    own = takewhile(lambda source: source.columns == sources[-1].columns, reversed(sources))
    return [source for source in own if victim.graph.tasks[source.key].stage == "threshold"]


def _defaults(defense: str) -> dict[str, Any]:
    fields = DEFENSE.components[defense].model_fields
    return usual_values() | {
        f"defense_{option}": field.default
        for option, field in fields.items()
        if not (field.default_factory or field.is_required())
    }


def add_examples(victim: Victim) -> None:
    clean, triggered, classes = victim.test, victim.triggered, victim.data.info.classes
    model, seed, thresholds = victim.subject.model.options, victim.subject.seed, _thresholds(victim)
    victim.add_rows("illustrate", Views(clean, victim.attack, model.takes, classes, seed))
    for defense in sorted({str(source.settings[0]["defense"]) for source in thresholds}):
        own = [source for source in thresholds if source.settings[0]["defense"] == defense]
        places = [(source.key, index) for source in own for index in range(len(source.settings))]
        settings = [setting for source in own for setting in source.settings]
        chosen = most_usual(settings, _defaults(defense))
        job = Mistakes(*places[chosen], clean, triggered, classes)
        victim.add_rows("illustrate", job, [settings[chosen]])


_COLUMNS = columns(str, "defense kind image true_class predicted_class") | {"score": float, "png": bytes}
EvaluationKind(add_examples, (Table("examples", _COLUMNS | columns(str, "subject cell"), is_bulky=True),), place=90)
