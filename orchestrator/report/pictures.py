"""The pictures that the illustrate stage stored."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from orchestrator.report.findings import Findings, groups, telling_first
from orchestrator.report.parts import Gallery, Picture, Section, staggered

VIEWS = {
    "clean": ("Clean", ""),
    "triggered": ("Triggered", ""),
    "difference": ("Difference", "amplified"),
    "dropped": ("Dropped", "6 of 8x8 cells"),
    "shuffled": ("Shuffled", "8x8 cells"),
}
MISTAKES = {"miss": "Missed", "false_alarm": "False alarm"}


def _view(row: Mapping[str, Any]) -> Picture:
    title, detail = VIEWS[row["kind"]]
    return Picture(row["png"], title, row["true_class"] if row["kind"] == "clean" else detail)


def _mistake(row: Mapping[str, Any]) -> Picture:
    seen = "" if row["predicted_class"] == row["true_class"] else f", taken for {row['predicted_class']}"
    return Picture(row["png"], MISTAKES[row["kind"]], row["true_class"] + seen)


def pictures(found: Findings) -> Section:
    section = Section(
        "pictures",
        "Pictures",
        "Dropped and shuffled images are as the model sees them. Misses and false alarms are each defence's worst, at "
        "its setting nearest the defaults.",
    )
    if not len(models := found.table("models")):
        return section
    victims = found.named(telling_first(models.sort("seed", maintain_order=True)))
    victims = victims.unique(["the_dataset", "the_attack", "the_model"], keep="first", maintain_order=True)
    shown = victims.head(2 * found.most)
    if not len(examples := found.rows_of("examples", "subject", shown["subject"])):
        return section
    section.left_out = len(victims) - len(shown)
    detection = found.table("detection")
    settings = dict(found.named(detection).select("cell", "the_defense").iter_rows()) if len(detection) else {}
    mistakes = []
    for victim in shown.iter_rows(named=True):
        own, title = examples.filter(subject=victim["subject"]), f"{found.title(victim)}, seed {victim['seed']}"
        if len(views := own.filter(pl.col("kind").is_in(list(VIEWS)))):
            section.galleries.append(Gallery(title, [_view(row) for row in views.iter_rows(named=True)]))
        errors = [
            Gallery(
                f"{settings.get(rows['cell'][0], rows['defense'][0])}: {title}", list(map(_mistake, rows.to_dicts()))
            )
            for rows in groups(own.filter(pl.col("kind").is_in(list(MISTAKES))), "cell")
        ]
        mistakes.append(errors)
    section.galleries += section.first(staggered(mistakes), 2 * found.most)
    return section
