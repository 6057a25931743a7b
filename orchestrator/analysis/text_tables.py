"""A table of text, laid out for a terminal, Markdown or LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from rich.cells import cell_len

from orchestrator.analysis.settings import is_option

MISSING = "-"
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # Bare at the start of a row, these would be read as arguments of the line break before them.
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    """Line breaks and terminal escapes are spelt out."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:.4f}"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return MISSING if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(_LATEX)))


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_numeric: Sequence[bool]
    groups: Sequence[tuple[str, int]] = ()
    """Headings above the header, each with the number of columns that it spans."""

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "TextTable":
        """Results get four decimals. Options are shown as they were given."""
        columns = [
            [f"{value:.12g}" if value is not None else MISSING for value in column]
            if column.dtype.is_float() and is_option(column.name)
            else [cell_text(value) for value in column.to_list()]
            for column in frame
        ]
        return cls(frame.columns, list(zip(*columns, strict=True)), [kind.is_numeric() for kind in frame.dtypes])

    def _aligned(self, lines: list[list[str]]) -> list[list[str]]:
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def pad(text: str, width: int, to_right: bool) -> str:
            space = " " * (width - cell_len(text))
            return space + text if to_right else text + space

        return [list(map(pad, line, widths, self.is_numeric)) for line in lines]

    def terminal(self, width: int | None = None) -> str:
        """Columns that pass `width` go on in a further block below."""
        lines = self._aligned([[printable(text) for text in line] for line in (self.header, *self.rows)])
        lines.insert(1, ["-" * cell_len(text) for text in lines[0]])
        blocks = _blocks([len(rule) + 2 for rule in lines[1]], width)
        return "\n".join("".join("  ".join(line[block]).rstrip() + "\n" for line in lines) for block in blocks)

    def markdown(self) -> str:
        escaped = [[_MARKDOWN.sub(r"\\\g<0>", printable(text)) for text in line] for line in (self.header, *self.rows)]
        lines = self._aligned(escaped)
        rule = [
            ("-" * cell_len(text)) + (":" if right else "-")
            for text, right in zip(lines[0], self.is_numeric, strict=True)
        ]
        return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        header, *rows = (" & ".join(map(latex_text, line)) + r" \\" for line in (self.header, *self.rows))
        alignment = "".join("r" if right else "l" for right in self.is_numeric)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *self._latex_groups(), header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def _latex_groups(self) -> list[str]:
        cells, rules, first = [], [], 1
        for text, span in self.groups:
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(text)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + span - 1}}}"] if text else []
            first += span
        return [" & ".join(cells) + r" \\", "".join(rules)] if cells else []


def _blocks(widths: list[int], room: int | None) -> Iterator[slice]:
    first = 0
    for index in range(1, len(widths)):
        if room and sum(widths[first : index + 1]) - 2 > room:
            yield slice(first, index)
            first = index
    yield slice(first, None)
