"""The headline: which detector and which setting wins, and what it costs."""

import polars as pl

from orchestrator.analysis.firing import can_fire
from orchestrator.analysis.settings import label, options_of, setting_columns, varying
from orchestrator.analysis.summary import summarise
from orchestrator.analysis.text_tables import MISSING
from orchestrator.report.estimates import CONTROL, control_remarks, estimates_table, estimates_text
from orchestrator.report.findings import Findings, first_row, groups, telling_first
from orchestrator.report.parts import MAX_SERIES, Axis, Chart, HeatMap, Lines, Section, Series, Table, batches, in_turn
from orchestrator.results.glossary import headline
from orchestrator.results.words import heading

MAX_ATTACKS_IN_A_MAP = 9
CONTEST = ("dataset", "model")
OPTIMISTIC = (
    "Each defence is at its best setting over all attacks. That setting was picked on the test images, so its "
    "results are optimistic: confirm them with other seeds and another split_seed."
)


def is_picked(found: Findings) -> bool:
    return len(found.best) < len(found.table("detection"))


def _titled(found: Findings, frame: pl.DataFrame, what: str) -> str:
    return ": ".join(filter(None, (what, found.title(first_row(frame), CONTEST))))


def _maps(found: Findings, rows: pl.DataFrame, attacks: list[str]) -> list[Chart]:
    """Defences against attacks, in one data set and model."""
    rows = rows.filter(pl.col("the_attack").is_in(attacks))
    defenses = rows["the_defense"].unique(maintain_order=True).to_list()
    if len(defenses) * len(attacks) < 2:
        return []
    cells = {(row["the_defense"], row["the_attack"]): row for row in rows.iter_rows(named=True)}
    tnr = dict(rows.filter(health="ok").group_by("the_defense").agg(pl.col("tnr").mean()).iter_rows())
    caption, names = "Means over seeds.", [defense.partition(" ")[0] for defense in defenses]
    if len(set(names)) < len(names):
        names = defenses
    elif settings := [defense for defense in defenses if defense not in names]:
        caption += f" At {'; '.join(settings)}."
    if silent := [own["the_defense"][0] for own in groups(rows, "the_defense") if not own["fires"].any()]:
        caption += f" Can never fire here: {'; '.join(silent)}."
    caption += f" {OPTIMISTIC}" if is_picked(found) else ""

    def grid(metric: str) -> list[list[float | None]]:
        return [[cells.get((defense, attack), {}).get(metric) for attack in attacks] for defense in defenses]

    rates = [[*line, tnr.get(defense)] if tnr else line for defense, line in zip(defenses, grid("tpr"), strict=True)]
    maps: list[Chart] = [
        HeatMap(
            _titled(found, rows, "tpr"),
            _titled(found, rows, "Triggered images flagged"),
            ("The last column is the share of clean images let through, on the same healthy models. " * bool(tnr))
            + caption,
            "Attack",
            "Defence",
            [*attacks, "clean (TNR)"] if tnr else attacks,
            names,
            rates,
            "TPR (%)",
        ),
        HeatMap(
            _titled(found, rows, "auroc"),
            _titled(found, rows, "AUROC"),
            f"No threshold enters it; 0.5 is chance. {caption}",
            "Attack",
            "Defence",
            attacks,
            names,
            grid("auroc"),
            "AUROC",
            is_percent=False,
            least=0.5,
        ),
    ]
    if "tpr_control" in rows.columns and rows["tpr_control"].count():
        name, title = _titled(found, rows, "tpr control"), _titled(found, rows, "Control: flagged with no backdoor")
        words, values = f"{CONTROL} {caption}", grid("tpr_control")
        maps.insert(1, HeatMap(name, title, words, "Trigger", "Defence", attacks, names, values, "TPR (%)"))
    return maps


def _headline_maps(found: Findings) -> list[Chart]:
    best = found.best.filter(pl.col("tpr").is_not_null()).sort("rank", nulls_last=True, maintain_order=True)
    summary = found.named(summarise(best, [each for each in headline("detection") if each in best.columns]))
    summary = summary.with_columns(fires=can_fire(summary))
    order = found.named(telling_first(found.best))["the_attack"].unique(maintain_order=True)
    return [
        chart
        for rows in groups(summary, "the_dataset", "the_model")
        for attacks in batches(order.filter(order.is_in(rows["the_attack"].to_list())), MAX_ATTACKS_IN_A_MAP)
        for chart in _maps(found, rows, attacks)
    ]


def _ranking_table(found: Findings) -> Table:
    # Every contest's winner comes before any runner-up, since the page shows only the first rows.
    rows = found.ranking.sort("rank", nulls_last=True, maintain_order=True)
    rows = rows.with_columns(pl.when(pl.col("rank") > 1).then(pl.col("lead", "lead_low", "lead_high")))
    note = pl.when(pl.col("rank").is_null()).then(pl.lit("never fires"))
    rows = rows.with_columns(pl.col("rank").cast(pl.String).fill_null(MISSING), note=note)
    names = ["rank", *varying(rows, ["the_dataset", "the_model"]), "the_defense"]
    metrics = ["models", "balanced_accuracy", "lead", *headline("detection")]
    remark = (
        "Means over all healthy backdoored models, in percent, ranked on the test images by balanced accuracy: the "
        "mean of TPR and TNR. A setting that met fewer models ranks below those that met more. "
    )
    if rows["tpr_low"].count():
        remark += (
            "Brackets hold 95% t intervals over seeds, paired for the difference. Where that interval includes 0, "
            "these seeds do not tell the setting from the winner."
        )
    else:
        remark += "One seed cannot show how certain the order is: add seeds."
    data = found.ranking.select(pl.exclude("^the_.*$"))
    return Table("ranking", "Which setting wins", estimates_text(rows, names, metrics), data, [remark])


def comparison(found: Findings) -> Section:
    section = Section("defences", "Defences compared")
    if not len(detection := found.table("detection")):
        return section
    section.introduction = "TPR is the share of triggered images flagged. TNR is the share of clean images let through."
    section.charts = section.first(_headline_maps(found), found.most)
    if len(found.ranking) > 1:
        section.tables.append(_ranking_table(found))
    metrics, remarks = headline("detection"), [OPTIMISTIC] if is_picked(found) else []
    remarks += control_remarks(detection)
    best = detection.filter(pl.col("cell").is_in(found.best["cell"].to_list()))
    section.tables.append(estimates_table(found, "detection", "Attack by attack", best, metrics, remarks))
    return section


def _cost_charts(found: Findings, ranking: pl.DataFrame) -> list[Chart]:
    # A mean over other attacks would not be comparable.
    rows = ranking.drop_nulls("rank").filter(pl.col("models") == pl.col("models").max())
    # A switch makes another method, and so another line.
    amounts = [column for column in options_of(rows, "defense") if rows.schema[column].is_numeric()]
    rows = rows.with_columns(label(rows, "defense", rows.drop(amounts)))
    points = rows.unique(["defense", "passes_per_image"], keep="first", maintain_order=True).sort("passes_per_image")
    if len(points) < 2:
        return []
    caption = f"Mean over {rows['models'][0]} healthy backdoored models."
    if len(points) < len(rows):
        caption += " At each cost, the defence's best setting, picked on the test images."
    return [
        Lines(
            _titled(found, rows, f"{metric} by passes"),
            _titled(found, rows, f"{heading(metric)} against cost"),
            caption,
            Axis("Forward passes per image", is_log=True, ticks=points["passes_per_image"].to_list()),
            Axis(heading(metric), is_percent=metric != "auroc"),
            [Series(own["defense"][0], own["passes_per_image"].to_list(), own[metric].to_list()) for own in batch],
            is_zoomed=True,
        )
        for batch in batches(groups(points.sort("defense", maintain_order=True), "defense"), MAX_SERIES)
        for metric in ("balanced_accuracy", "auroc")
    ]


def cost(found: Findings) -> Section:
    section = Section("cost", "Detection against cost", "Forward passes are nearly all that a detector costs.")
    if len(found.table("detection")):
        contests = groups(found.ranking, *setting_columns(found.ranking, CONTEST))
        section.charts = section.first(in_turn(_cost_charts(found, rows) for rows in contests), found.most)
    return section
