"""Draw a chart as PDF, SVG and PNG."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, style, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation
from rich.cells import cell_len

from orchestrator.report.parts import Axis, Bars, Chart, Gallery, HeatMap, Histogram, Lines, Series, batches
from orchestrator.report.picture_grid import picture_grid
from orchestrator.report.style import (
    COLOURS,
    DOTS_PER_INCH,
    FONT_SIZE,
    LETTER_WIDTH,
    LINE_HEIGHT,
    LINE_STYLES,
    MARKERS,
    WIDTH,
    canvas,
    extent,
    settings,
    wrapped,
)

PLOT = (WIDTH - 0.7, 1.8)
MOST_TICKS = 8


class Drawing(NamedTuple):
    pdf: bytes
    svg: bytes
    png: bytes


def _legend_columns(names: Sequence[str]) -> list[list[str]]:
    """As many as fit."""
    layouts = (batches(names, rows) for rows in range(1, len(names)))
    fitting = (each for each in layouts if sum(max(extent(name)[0] for name in part) + 0.38 for part in each) < WIDTH)
    return next(fitting, [list(names)])


def _with_legend(title: str, entries: Sequence[tuple[str, Artist]]) -> Axes:
    """Axes above a legend, which so can never hide data."""
    names = [wrapped(name, WIDTH - 0.5) for name, _ in entries]
    columns = _legend_columns(names)
    axes = canvas(title, PLOT, 0.55, 0.52 + max(sum(extent(name)[1] for name in column) for column in columns))
    handles = [handle for _, handle in entries]
    spacing = {"labelspacing": 0.3, "columnspacing": 1.0, "handletextpad": 0.5, "borderaxespad": 0.1}
    axes.figure.legend(handles, names, loc="lower center", ncols=len(columns), **spacing)
    axes.grid(True)
    return axes


def _scale(drawn: DrawnAxis, axis: Axis) -> None:
    drawn.set_label_text(f"{axis.label} (%)" if axis.is_percent else axis.label)
    factor, ticks = 100 if axis.is_percent else 1, sorted(set(axis.ticks))
    if ticks:
        places = np.log(ticks) if axis.is_log else np.array(ticks)
        kept = [0]
        for index, place in enumerate(places):
            if place - places[kept[-1]] > (places[-1] - places[0]) / (MOST_TICKS + 4):
                kept.append(index)
        drawn.set_major_locator(ticker.FixedLocator([ticks[index] for index in kept]))
    else:
        drawn.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    drawn.set_minor_locator(ticker.NullLocator())
    drawn.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{round(factor * value, 9):zg}"))


def _line(axes: Axes, series: Series, index: int, dashes: int, points_aside: float) -> None:
    """Lines with intervals are set a hair apart, so that their bars do not hide one another."""
    colour, marker = COLOURS[index], MARKERS[index]
    look: dict[str, Any] = {"ls": LINE_STYLES[dashes] if series.is_joined else "", "mfc": "white" if dashes else colour}
    (line,) = axes.plot(series.x, series.y, color=colour, marker="" if series.marked else marker, **look)
    if series.marked:
        axes.plot(*series.marked, color=colour, marker=marker, ms=6, mec="white", mew=0.6, zorder=3)
    if series.intervals and any(series.intervals[1]):
        low, high = (np.array(end, dtype=float) for end in series.intervals)
        bars = axes.vlines(series.x, low, high, color=colour, alpha=0.45, lw=0.8)
        aside = axes.transData + ScaledTranslation(points_aside / 72, 0, axes.figure.dpi_scale_trans)
        line.set_transform(aside)
        bars.set_transform(aside)
    for x, y, name in zip(series.x, series.y, series.point_names, strict=False):
        axes.annotate(name, (x, y), (3, 3), textcoords="offset points", size=FONT_SIZE - 1.5, color=colour)


def _lines(chart: Lines) -> Axes:
    names = list(dict.fromkeys(series.name for series in chart.series))
    metrics = list(dict.fromkeys(series.metric for series in chart.series))
    entries = [(name, Line2D([], [], color=COLOURS[i], marker=MARKERS[i])) for i, name in enumerate(names)]
    entries += [(name, Line2D([], [], color="#444444", ls=LINE_STYLES[i])) for i, name in enumerate(metrics) if name]
    axes = _with_legend(chart.title, entries)
    for series in chart.series:
        index = names.index(series.name)
        _line(axes, series, index, metrics.index(series.metric), 1.6 * (index - (len(names) - 1) / 2))
    if chart.has_diagonal:
        axes.plot([0, 1], [0, 1], color="#b5bcc7", lw=0.7, ls=":", zorder=1)
    axes.set_xscale("log" if chart.x.is_log else "linear")
    if chart.is_zoomed:
        axes.margins(0.14)
    else:
        axes.set_ylim(-0.03, 1.03)
    _scale(axes.xaxis, chart.x)
    _scale(axes.yaxis, chart.y)
    return axes


def _histogram(chart: Histogram) -> Axes:
    entries = [(split, Line2D([], [], color=COLOURS[i], ls=LINE_STYLES[i])) for i, split in enumerate(chart.shares)]
    if chart.threshold is not None:
        entries.append((chart.threshold_label, Line2D([], [], color="black", lw=1, ls=":")))
    axes = _with_legend(chart.title, entries)
    for index, shares in enumerate(chart.shares.values()):
        axes.stairs(shares, chart.edges, fill=True, color=COLOURS[index], alpha=0.25)
        axes.stairs(shares, chart.edges, color=COLOURS[index], ls=LINE_STYLES[index], lw=1.1)
    if chart.threshold is not None:
        axes.axvline(chart.threshold, color="black", lw=1.2, ls=":")
    axes.set_xlabel(chart.x_label)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=3))
    _scale(axes.yaxis, Axis("Share of images", is_percent=True))
    return axes


def _cell_text(value: float, is_percent: bool, is_tight: bool) -> str:
    if np.isnan(value):
        return "-"
    if is_tight:
        return f"{100 * value:.0f}" if is_percent else f"{value:.2f}".removeprefix("0")[:3]
    return f"{100 * value:.1f}" if is_percent else f"{value:.3f}"


def _heat_map(chart: HeatMap) -> Axes:
    """To keep to a column, many cells get smaller letters, fewer digits and upright names."""
    rows = [wrapped(name, 1.55) for name in chart.rows]
    left = max(extent(name)[0] for name in rows) + 0.3
    cell = (WIDTH - left - 0.1) / len(chart.columns)
    is_upright = LETTER_WIDTH * max(len(word) for name in chart.columns for word in name.split()) > cell
    columns = [wrapped(name, 1.8 if is_upright else cell + 0.01) for name in chart.columns]
    below = 0.84 + max(extent(name)[0 if is_upright else 1] for name in columns)
    plot = cell * len(columns), max(0.8, len(rows) * max(0.24, *(extent(name)[1] for name in rows)))
    axes = canvas(chart.title, plot, left, below, right=0.1)
    factor, values = 100 if chart.is_percent else 1, np.array(chart.values, dtype=float)
    look: dict[str, Any] = {
        "cmap": colormaps["Blues"],
        "vmin": factor * chart.least,
        "vmax": factor,
        "edgecolors": "white",
        "lw": 1,
    }
    mesh = axes.pcolormesh(factor * values, **look)
    dark, is_tight = chart.least + 0.65 * (1 - chart.least), cell < 4.5 * LETTER_WIDTH
    size = FONT_SIZE * min(1, cell / (LETTER_WIDTH * (3.5 if is_tight else 5.5)))
    for (row, column), value in np.ndenumerate(values):
        text, colour = _cell_text(value, chart.is_percent, is_tight), "white" if value > dark else "black"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=size)
    lines = max(extent(name)[1] for name in columns)
    turn: dict[str, Any] = {"rotation": 90, "size": FONT_SIZE * min(1, cell / lines)} if is_upright else {}
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, **turn)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, ylim=(len(rows), 0), frame_on=False)
    axes.tick_params(length=0)
    place = axes.inset_axes((0.1, (0.42 - below) / plot[1], 0.8, 0.07 / plot[1]))
    bar = axes.figure.colorbar(mesh, place, orientation="horizontal", label=chart.value_label)
    bar.set_ticks((factor * np.linspace(chart.least, 1, 3)).tolist())
    return axes


def _bars(chart: Bars) -> Axes:
    left = LETTER_WIDTH * max(map(len, chart.values)) + 0.35
    axes = canvas(chart.title, (WIDTH - left - 0.15, 1.3 * LINE_HEIGHT * len(chart.values) + 0.2), left, 0.45)
    bars = axes.barh(list(chart.values), list(chart.values.values()), color=COLOURS[0], height=0.7)
    axes.bar_label(bars, fmt="{:,.1f}" if max(chart.values.values()) > 10 else "{:.2f}", padding=2)
    axes.set(xlabel=chart.x_label, ylabel="Stage", xmargin=0.22)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
    return axes


def figure_of(chart: Chart) -> Figure:
    draw = {Lines: _lines, Histogram: _histogram, HeatMap: _heat_map, Bars: _bars, Gallery: picture_grid}[type(chart)]
    return draw(chart).figure  # type: ignore[operator]


def draw(chart: Chart) -> Drawing:
    pdf, svg, png = io.BytesIO(), io.BytesIO(), io.BytesIO()
    # Fonts for wide letters are mostly not TrueType, and matplotlib embeds those validly only as Type 3.
    fonts = {"pdf.fonttype": 3} if cell_len(words := repr(chart)) > len(words) else {}
    with style.context(["default", settings(), fonts]), warnings.catch_warnings():
        # A letter that no installed font has is drawn as a box; the page has the name as text.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = figure_of(chart)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.savefig(png, format="png", dpi=DOTS_PER_INCH)
    return Drawing(pdf.getvalue(), svg.getvalue(), png.getvalue())
