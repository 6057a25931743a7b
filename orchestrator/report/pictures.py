"""The pictures that the illustrate stage stored."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from orchestrator.report.findings import Findings, groups, telling_first
from orchestrator.report.parts import Gallery, Picture, Section, batches, staggered

ATTACK_VIEWS = ("clean", "triggered", "difference")
PROBE_VIEWS = {"dropped": "6 of 8x8 cells dropped", "shuffled": "8x8 cells shuffled"}
MISTAKES = {"miss": "Missed", "false_alarm": "False alarm"}
ATTACKS_IN_A_GALLERY = 18


def _attack(name: str, views: Mapping[str, Mapping[str, Any]]) -> list[Picture]:
    clean, triggered, difference = (views.get(kind, {}) for kind in ATTACK_VIEWS)
    # A run of an earlier release did not record the factor.
    gain = f"difference x{round(difference['score'], 1):g}" if difference.get("score") else ""
    return [Picture(clean.get("png"), ""), Picture(triggered["png"], name, gain, 3), Picture(difference.get("png"), "")]


def _attack_galleries(found: Findings, victims: pl.DataFrame) -> list[Gallery]:
    attacked = victims.filter(pl.col("attack") != "none").unique(
        ["the_dataset", "the_attack"], keep="first", maintain_order=True
    )
    examples = found.rows_of("examples", "subject", attacked["subject"], ATTACK_VIEWS)
    views = {own["subject"][0]: {row["kind"]: row for row in own.to_dicts()} for own in groups(examples, "subject")}
    galleries = []
    for own in groups(attacked.filter(pl.col("subject").is_in(list(views))), "the_dataset"):
        title = f"The attacks on {own['the_dataset'][0]}"
        caption = "For each attack: a clean test image, the same with the trigger, and their absolute difference, "
        caption += "multiplied so that its largest value is white."
        for rows in batches(own.to_dicts(), ATTACKS_IN_A_GALLERY):
            triples = (_attack(row["the_attack"], views[row["subject"]]) for row in rows)
            galleries.append(Gallery(title, title, caption, [each for triple in triples for each in triple]))
    return galleries


def _mistake(row: Mapping[str, Any]) -> Picture:
    seen = "" if row["predicted_class"] == row["true_class"] else f", taken for {row['predicted_class']}"
    return Picture(row["png"], MISTAKES[row["kind"]], row["true_class"] + seen)


def _mistakes(found: Findings, victim: Mapping[str, Any], examples: pl.DataFrame) -> Iterator[Gallery]:
    detection = found.named(found.table("detection"))
    for rows in groups(examples.filter(pl.col("kind").is_in(list(MISTAKES)), subject=victim["subject"]), "cell"):
        defense = next(iter(detection.filter(cell=rows["cell"][0])["the_defense"]), rows["defense"][0])
        title, caption = (
            f"{defense}: {found.title(victim)}, seed {victim['seed']}",
            "Its worst mistakes, at the setting nearest the defaults.",
        )
        yield Gallery(f"mistakes {title}", title, caption, list(map(_mistake, rows.to_dicts())))


def _probe_views(found: Findings, victims: pl.DataFrame, examples: pl.DataFrame) -> Gallery:
    titles = {victim["subject"]: found.title(victim) for victim in victims.to_dicts()}
    rows = examples.filter(pl.col("kind").is_in(list(PROBE_VIEWS))).to_dicts()
    shown = [Picture(row["png"], titles[row["subject"]], row["kind"]) for row in rows]
    title = "PatchDrop and PatchShuffle"
    return Gallery(title, title, f"As the model sees them: {', and '.join(PROBE_VIEWS.values())}.", shown)


def pictures(found: Findings) -> Section:
    section = Section("pictures", "Pictures")
    if not len(models := found.table("models")):
        return section
    victims = found.named(telling_first(models.sort("seed", maintain_order=True)))
    victims = victims.unique(["the_dataset", "the_attack", "the_model"], keep="first", maintain_order=True)
    shown = victims.head(2 * found.most)
    if not len(examples := found.rows_of("examples", "subject", shown["subject"])):
        return section
    section.charts += section.first(_attack_galleries(found, victims), found.most)
    if len(found.table("perturbation")):
        section.charts.append(_probe_views(found, shown, examples))
    if len(found.table("detection")):
        mistakes = staggered(list(_mistakes(found, victim, examples)) for victim in shown.to_dicts())
        section.charts += section.first(mistakes, found.most)
    return section
