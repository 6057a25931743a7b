"""How figures look: a column of a two-column paper wide, in colours that colour-blind readers tell apart."""

import textwrap
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len

from orchestrator.analysis.text_tables import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#808080")
"""Okabe and Ito's palette, with grey for its yellow, which fades on white."""
MARKERS = "os^DvPX*"
LINE_STYLES = ("-", (0, (3.5, 1.8)))
WIDTH = 3.4
FONT_SIZE = 8
LINE_HEIGHT = 0.15
LETTER_WIDTH = 0.068
"""Lengths are in inches. Margins are worked out from them, since letting matplotlib fit them draws all twice."""
DOTS_PER_INCH = 200
_WIDER_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Hiragino Sans GB", "Arial Unicode MS")


@cache
def settings() -> dict[str, Any]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "font.family": ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in installed)],
        "font.size": FONT_SIZE,
        "text.parse_math": False,
        "text.color": "#1c2430",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#7b8594",
        "axes.linewidth": 0.6,
        "axes.axisbelow": True,
        "grid.color": "#e4e8ee",
        "grid.linewidth": 0.5,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
        "lines.linewidth": 1.3,
        "lines.markersize": 4,
        "legend.frameon": False,
        # Many venues refuse the Type 3 fonts that matplotlib writes by default.
        "pdf.fonttype": 42,
        "svg.hashsalt": "the same file from the same run",
    }


def wrapped(text: str, inches: float) -> str:
    """Wide letters count double. Past three lines the text is cut, and the page has it whole."""
    text = printable(text)
    letters = int(inches / LETTER_WIDTH * len(text) / max(1, cell_len(text)))
    return "\n".join(textwrap.wrap(text, max(1, letters), max_lines=3, placeholder=" ...", break_on_hyphens=False))


def extent(text: str) -> tuple[float, float]:
    lines = text.splitlines() or [""]
    return LETTER_WIDTH * max(map(cell_len, lines)), LINE_HEIGHT * len(lines)


def canvas(title: str, plot: tuple[float, float], left: float, below: float, right: float = 0.15) -> Axes:
    """Axes of the size `plot`, with these margins, under the title."""
    width = left + plot[0] + right
    title = wrapped(title, (width - 0.16) / 1.12)
    height = below + plot[1] + extent(title)[1] + 0.2
    figure = Figure((width, height))
    figure.text(0.08 / width, 1 - 0.07 / height, title, va="top", size=FONT_SIZE + 1)
    return figure.add_axes((left / width, below / height, plot[0] / width, plot[1] / height))
