"""A paper's table as LaTeX, Markdown, CSV or plain text."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path
from statistics import stdev
from typing import Literal

import polars as pl

from orchestrator.analysis.destinations import answer_file
from orchestrator.analysis.export import Format, format_of, write_csv
from orchestrator.analysis.text_tables import MISSING, Bold, Text, TextTable, latex_text, markdown_text, printable
from orchestrator.results.words import heading
from orchestrator.tabulating.grid import Cell, Grid, Key, Metric, Total
from workers.errors import InputError

Spread = Literal["deviation", "interval", "none"]
FAILED, ORACLE = "†", "‡"


def _deviation(cell: Cell) -> float | None:
    values = list(cell.seeds.values())
    return stdev(values) if len(values) > 1 and all(map(math.isfinite, values)) else None


def _text(cell: Cell, metric: Metric, spread: Spread) -> Text:
    def number(value: float) -> str:
        return f"{metric.scale * value:z.{metric.digits}f}"

    if cell.value is None:
        return FAILED if cell.failure else MISSING
    after = ""
    if spread == "interval" and cell.interval:
        after = f" [{', '.join(map(number, cell.interval))}]"
    elif spread == "deviation" and (deviation := _deviation(cell)) is not None:
        after = f" ± {number(deviation)}"
    after += FAILED * bool(cell.failure) + ORACLE * cell.is_oracle + (f" ({cell.part})" if cell.part else "")
    return (Bold(number(cell.value)), after) if cell.is_best else number(cell.value) + after


def _joined(texts: Sequence[Text]) -> Text:
    if all(text == MISSING for text in texts):
        return MISSING
    return tuple(part for text in texts for part in (" / ", *([text] if isinstance(text, str) else text)))[1:]


@dataclass(frozen=True, repr=False)
class PaperTable:
    """What `table` returns. `print` shows it as plain text, and a notebook as a table."""

    _grid: Grid
    _metrics: Sequence[Metric]
    _rows: Sequence[str]
    _columns: Sequence[str]
    _is_turned: bool
    _spread: Spread
    _names: Mapping[str, str]
    _remarks: Sequence[str]

    def _sides(self) -> tuple[list[Key | Total], list[Key | Total]]:
        cases: list[Key | Total] = [*self._grid.cases, *self._grid.totals]
        methods: list[Key | Total] = [*self._grid.methods]
        return (methods, cases) if self._is_turned else (cases, methods)

    def _cell(self, row: Key | Total, column: Key | Total, metric: Metric) -> Cell:
        case, method = (column, row) if self._is_turned else (row, column)
        assert isinstance(method, tuple)
        return self._grid.cells[case, method, metric.name]

    def _words(self, key: Key | Total, count: int) -> list[str]:
        words = [key.capitalize(), *[""] * (count - 1)] if isinstance(key, str) else key
        return [self._names.get(word, word) for word in words]

    def _heading(self, column: str) -> str:
        return self._names.get(column) or heading(column)

    def _text_table(self, metrics_in: Literal["groups", "cells", "columns"]) -> TextTable:
        rows, columns = self._sides()
        is_joined = bool(self._columns) and (metrics_in == "cells" or len(self._metrics) == 1)
        titles = [" ".join(filter(None, self._words(column, len(self._columns)))) for column in columns]
        header, groups = titles, []
        if not is_joined:
            pairs = [(title, self._heading(metric.name)) for title, metric in product(titles, self._metrics)]
            if metrics_in == "groups" and self._columns:
                groups = [("", len(self._rows)), *((title, len(self._metrics)) for title in titles)]
            header = [name if groups else f"{title} {name}".strip() for title, name in pairs]
        lines = []
        for row in rows:
            texts = [[_text(self._cell(row, at, each), each, self._spread) for each in self._metrics] for at in columns]
            cells = map(_joined, texts) if is_joined else (text for own in texts for text in own)
            lines.append([*self._words(row, len(self._rows)), *cells])
        is_numeric = [False] * len(self._rows) + [True] * len(header)
        rules = [len(list(next(groupby(rows, type))[1]))] if isinstance(rows[-1], str) else []
        return TextTable([*map(self._heading, self._rows), *header], lines, is_numeric, groups, rules)

    def _legend(self) -> Iterator[str]:
        places = product(*self._sides(), self._metrics)
        cells = [self._cell(*place) for place in places]
        rates = [self._heading(each.name) for each in self._metrics if each.scale == 100]
        if self._columns:
            yield f"Cells are {' / '.join(self._heading(each.name) for each in self._metrics)}."
        if rates:
            yield "Rates are in percent."
        if failures := sorted({cell.failure.replace("_", " ") for cell in cells if cell.failure}):
            yield f"{FAILED} A failed model ({'; '.join(failures)}), which is in no mean."
        if any(cell.is_oracle for cell in cells):
            yield f"{ORACLE} An oracle, which is told the poison rate."
        if any(cell.value is None and not cell.failure for cell in cells):
            yield "A dash stands for no result."
        if any(cell.part for cell in cells):
            yield "Parentheses mark a figure that lacks some results, which are missing or failed."

    @property
    def notes(self) -> list[str]:
        """The sentences that a caption needs: what the cells are, what the marks mean and what is left out."""
        return [*self._legend(), *self._remarks, *self._grid.notes]

    @property
    def cells(self) -> pl.DataFrame:
        """The unrounded numbers, with one row for each cell and metric. Rates are fractions here."""
        found = []
        for row, column, metric in product(*self._sides(), self._metrics):
            cell, names = self._cell(row, column, metric), (*self._rows, *self._columns)
            words = *self._words(row, len(self._rows)), *self._words(column, len(self._columns))
            numbers = cell.value, _deviation(cell), *(cell.interval or (None, None))
            found.append(
                dict(zip(names, words, strict=True))
                | {"metric": metric.name, "seeds": len(cell.seeds)}
                | dict(zip(("value", "deviation", "low", "high"), numbers, strict=True))
                | {"failure": cell.failure, "oracle": cell.is_oracle, "part": cell.part, "best": cell.is_best}
            )
        return pl.DataFrame(found, infer_schema_length=None)

    def latex(self) -> str:
        """A `tabular` for the booktabs package, with the notes as comments after it."""
        return self._text_table("groups").latex() + "".join(f"% {latex_text(note)}\n" for note in self.notes)

    def markdown(self) -> str:
        """A pipe table, with the notes as a paragraph after it."""
        return f"{self._text_table('cells').markdown()}\n{markdown_text(' '.join(self.notes))}\n"

    def csv(self) -> str:
        """The same rows and columns, with the marks and without bold."""
        table, file = self._text_table("columns").plain(), io.BytesIO()
        header = [name + " " * table.header[:place].count(name) for place, name in enumerate(table.header)]
        frame = pl.DataFrame(table.rows, dict.fromkeys(header, pl.String), orient="row")
        write_csv(frame.with_columns(pl.all().replace(MISSING, None)).lazy(), file)
        return file.getvalue().decode()

    def __str__(self) -> str:
        return f"{self._text_table('cells').terminal()}\n{printable(' '.join(self.notes))}\n"

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def text(self, format: Format) -> str:
        """The table in a `format`: table, markdown, latex or csv."""
        forms = {"table": self.__str__, "markdown": self.markdown, "latex": self.latex, "csv": self.csv}
        if format not in forms:
            raise InputError(f"a table can be written as {', '.join(forms)}, and not as {format}")
        return forms[format]()

    def save(self, file: str | Path, format: Format | None = None, force: bool = False) -> None:
        """Write the table.

        Args:
            file: A path or URI.
            format: By default what the file's ending says: .tex, .md, .csv or .txt.
            force: Whether to replace a file that is no earlier table of that format.
        """
        text = self.text(format := format or format_of(str(file)))
        answer_file(str(file), format, force).write(text)
