"""Metrics against one option, with the others held still. Nothing is ever averaged over settings."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from orchestrator.analysis.settings import option_text, options_of, varying
from orchestrator.analysis.summary import summarise
from orchestrator.analysis.usual import most_usual
from orchestrator.report.findings import Findings, first_row, groups, telling_first
from orchestrator.report.parts import Axis, Chart, HeatMap, Lines, Section, Series, batches, in_turn
from orchestrator.results.glossary import PLOTS, usual_values
from orchestrator.results.words import heading

LINES_IN_A_CHART = 4
BARS = "Bars are 95% intervals."


def _hint(column: str, name: str) -> Any:
    return PLOTS.get(column, {}).get(name)


def _bare(column: str) -> str:
    return column.removeprefix("defense_")


def _label(column: str) -> str:
    return _hint(column, "label") or heading(_bare(column))


def _pairs() -> list[tuple[str, str]]:
    """Each option whose range depends on another, after that one."""
    return [(f"defense_{plot['within']}", column) for column, plot in PLOTS.items() if plot.get("within")]


def hold(rows: pl.DataFrame, free: Sequence[str]) -> tuple[pl.DataFrame, str]:
    """The rows of one setting of the defence's other options, and words that name it.

    It is the setting with the most values of the `free` options and, among those, the nearest to the usual one.
    """
    others = [column for column in varying(rows, options_of(rows, "defense")) if column not in free]
    remark = ""
    for leader, column in _pairs():
        if list(free) == [leader] and column in others and _follows(rows, column, leader):
            others.remove(column)
            remark += f"The {_bare(column)} follows the {_bare(leader)}. "
    if not others:
        return rows, remark
    choices = rows.group_by(others).agg(points=pl.struct(free).n_unique())
    widest = choices.filter(pl.col("points") == pl.col("points").max()).drop("points")
    chosen = widest[most_usual(widest.to_dicts(), usual_values())]
    words = chosen.select(option_text(chosen, column).alias(column) for column in others).row(0)
    kept = rows.join(chosen, others, how="semi", nulls_equal=True, maintain_order="left")
    return kept, f"{remark}At {' '.join(filter(None, words)) or 'the defaults'}. "


def _follows(rows: pl.DataFrame, column: str, leader: str) -> bool:
    return rows.select(column, leader).n_unique() == rows[leader].n_unique()


def x_values(option: str) -> pl.Expr:
    return pl.col(whole) // pl.col(option) if (whole := _hint(option, "divides")) else pl.col(option)


def panels(found: Findings, summary: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, str, str]]:
    """Rows for one chart, its title, and the column that names its lines: models if there are several, or attacks."""
    line = "model" if "model" in found.varying_victims else "attack"
    fixed = [part for part in ("dataset", "attack", "model") if part != line]
    for panel in groups(telling_first(summary), *(f"the_{part}" for part in fixed)):
        for batch in batches(groups(panel, f"the_{line}"), LINES_IN_A_CHART):
            yield pl.concat(batch), found.title(first_row(panel), fixed), f"the_{line}"


def series_of(rows: pl.DataFrame, line: str, metrics: Sequence[str]) -> list[Series]:
    """`rows` have an `x` column."""
    series = []
    for own in groups(rows, line):
        for metric in metrics:
            if len(points := own.drop_nulls(["x", metric]).sort("x")):
                x, y, low, high = (points[name].to_list() for name in ("x", metric, f"{metric}_low", f"{metric}_high"))
                series.append(Series(own[line][0], x, y, heading(metric), (low, high)))
    return series


def option_axis(option: str, rows: pl.DataFrame) -> Axis:
    values = rows["x"].drop_nulls().unique().sort().to_list()
    is_log = values[-1] >= 8 * values[0] if _hint(option, "log") is None else _hint(option, "log")
    return Axis(_label(option), is_log=is_log and values[0] > 0, ticks=values)


def option_curves(found: Findings, frame: pl.DataFrame, metrics: Sequence[str], y_label: str) -> list[Chart]:
    """For every defence, a chart against each numeric option that the run sweeps."""
    summary = found.named(summarise(frame.filter(pl.col("health") != "diverged"), metrics))
    by_option: dict[str, list[list[Chart]]] = {column: [] for _, column in _pairs()}
    for own in groups(summary, "defense"):
        defense = own["defense"][0]
        for option in varying(own, options_of(own, "defense")):
            if own.schema[option].is_numeric():
                charts = _against(found, own.drop_nulls(option), option, metrics, defense, y_label)
                by_option.setdefault(option, []).append(list(charts))
    return in_turn(in_turn(defenses) for defenses in by_option.values())


def _against(
    found: Findings, summary: pl.DataFrame, option: str, metrics: Sequence[str], defense: str, y_label: str
) -> Iterator[Chart]:
    for panel, title, line in panels(found, summary):
        rows, held = hold(panel, [option])
        rows = rows.with_columns(x=x_values(option))
        series = series_of(rows, line, metrics)
        if any(len(each.x) > 1 for each in series):
            title = ": ".join(filter(None, (defense, title)))
            yield Lines(
                f"by {option.removeprefix('defense_')} {title}",
                title,
                held + BARS,
                option_axis(option, rows),
                Axis(y_label, is_percent=True),
                series,
            )


def _heat_maps(found: Findings, free: Sequence[str]) -> Iterator[Chart]:
    detection = found.table("detection")
    if not set(free) <= set(detection.columns):
        return
    summary = found.named(summarise(detection.drop_nulls([*free, "tnr"]), ["tpr", "tnr"]))
    for panel in groups(telling_first(summary), "the_dataset", "the_attack", "the_model", "defense"):
        if len(varying(panel, free)) < 2 or _follows(panel, free[1], free[0]):
            continue
        rows, held = hold(panel, free)
        title = f"{rows['defense'][0]}: {found.title(first_row(rows))}"
        down, across = (rows[column].unique().sort().to_list() for column in free)
        for metric in ("tpr", "tnr"):
            cells = {(row, column): value for row, column, value in rows.select(*free, metric).iter_rows()}
            if rows[metric].count() > 1:
                yield HeatMap(
                    f"{_bare(free[0])} by {_bare(free[1])} {metric} {title}",
                    title,
                    f"{held}Means over seeds.",
                    _label(free[1]),
                    heading(_bare(free[0])),
                    list(map(str, across)),
                    list(map(str, down)),
                    [[cells.get((row, column)) for column in across] for row in down],
                    f"{heading(metric)} (%)",
                )


def options(found: Findings) -> Section:
    section = Section(
        "options",
        "Detection against each option",
        "Other swept options are held at the values nearest their defaults, whatever they scored.",
    )
    if len(detection := found.table("detection")):
        section.charts = section.first(option_curves(found, detection, ("tpr", "tnr"), "Rate"), found.most)
        section.charts += section.first([chart for pair in _pairs() for chart in _heat_maps(found, pair)], found.most)
    return section
