"""A table of text, laid out for a terminal, Markdown or LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from orchestrator.analysis.settings import is_option

MISSING = "-"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Bare at the start of a row, these would be read as arguments of the line break before them.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    """Line breaks and terminal escapes are spelt out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:.4f}"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return MISSING if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(str.maketrans(_LATEX)))


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


class Bold(str):
    pass


Text = str | tuple[str, ...]
"""Of several parts, where some are `Bold`."""


def _styled(text: Text, escape: Callable[[str], str], bold: str = "%s") -> str:
    parts = [text] if isinstance(text, str) else text
    return "".join(bold % escape(part) if isinstance(part, Bold) else escape(part) for part in parts)


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[Text]]
    is_numeric: Sequence[bool]
    groups: Sequence[tuple[str, int]] = ()
    """Headings above the header, each with the number of columns that it spans."""
    rules: Sequence[int] = ()
    """The rows that have a line above them in LaTeX."""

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

    def plain(self) -> "TextTable":
        return replace(self, rows=[[_styled(text, str) for text in row] for row in self.rows])

    def _laid_out(self, style: str, escape: Callable[[Text], str], columns: slice = slice(None)) -> str:
        # Imported here, so that an answer in CSV, Parquet or JSON does not wait for it.
        from tabulate import tabulate

        header, *rows = ([escape(text) for text in line[columns]] for line in (self.header, *self.rows))
        sides = ["right" if is_numeric else "left" for is_numeric in self.is_numeric[columns]]
        return tabulate(rows, header, style, disable_numparse=True, preserve_whitespace=True, colalign=sides) + "\n"

    def terminal(self, width: int | None = None) -> str:
        """Columns that pass `width` go on in a further block below."""
        plain = partial(_styled, escape=printable)
        whole = self._laid_out("simple", plain)
        blocks = list(_blocks([len(rule) + 2 for rule in whole.splitlines()[1].split()], width))
        return whole if len(blocks) == 1 else "\n".join(self._laid_out("simple", plain, each) for each in blocks)

    def markdown(self) -> str:
        return self._laid_out("pipe", partial(_styled, escape=markdown_text, bold="**%s**"))

    def latex(self) -> str:
        """A tabular for the booktabs package. tabulate's has no group headings, and escapes too little."""
        styled = partial(_styled, escape=latex_text, bold=r"\textbf{%s}")
        header, *rows = (" & ".join(map(styled, line)) + r" \\" for line in (self.header, *self.rows))
        for place in sorted(self.rules, reverse=True):
            rows.insert(place, r"\midrule")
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
