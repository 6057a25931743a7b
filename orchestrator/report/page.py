"""Put the sections together as one HTML page, and the files that go beside it."""

import base64
import io
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.analysis.answer import copies_caution
from orchestrator.analysis.export import write_csv
from orchestrator.analysis.settings import SECTIONS, option_text, options_of, varying
from orchestrator.analysis.text_tables import latex_text
from orchestrator.report import (
    by_attack,
    certification,
    comparison,
    curves,
    papers,
    perturbation,
    pictures,
    scores,
    training,
    upkeep,
)
from orchestrator.report.bibliography import bibliography
from orchestrator.report.drawing import draw
from orchestrator.report.estimates import declared_section
from orchestrator.report.findings import Findings, groups
from orchestrator.report.parts import Chart, Section, Table
from orchestrator.report.style import WIDTH
from orchestrator.results.glossary import TABLES
from orchestrator.results.words import duration, heading

DETAILS: tuple[Callable[[Findings], Section], ...] = (
    papers.papers,
    perturbation.perturbation,
    curves.options,
    scores.scores,
    comparison.cost,
    training.training,
    pictures.pictures,
    upkeep.problems,
    upkeep.timing,
)
ROWS_ON_THE_PAGE = 100
MAX_NAME_LETTERS = 80


def sections_of(found: Findings) -> list[Section]:
    headline = comparison.comparison(found)
    declared = (declared_section(found, name) for name, table in TABLES.items() if table["title"])
    models, *others = (by_attack.completed(found, section) for section in declared)
    sections = [headline, models, certification.certification(found), *others, *(make(found) for make in DETAILS)]
    return list(filter(None, sections))


def _data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


class Files(dict[str, bytes]):
    """The figures and tables, by file name."""

    def add_chart(self, chart: Chart) -> dict[str, Any]:
        name = stem = "-".join(re.findall("[a-z0-9]+", chart.name.lower()))[:MAX_NAME_LETTERS]
        count = 1
        while f"{name}.pdf" in self:
            name = f"{stem}-{(count := count + 1)}"
        drawing = draw(chart)
        self.update({f"{name}.{ending}": content for ending, content in drawing._asdict().items()})
        return {"name": name, "source": _data_uri(drawing.png)}

    def add_table(self, table: Table, caveat: str | None) -> None:
        comments = "".join(f"% {latex_text(line)}\n" for line in (table.title, caveat, *table.notes) if line)
        self[f"{table.name}.tex"] = (comments + table.text.latex()).encode()
        write_csv((_as_frame(table) if table.data is None else table.data).lazy(), csv := io.BytesIO())
        self[f"{table.name}.csv"] = csv.getvalue()


def _as_frame(table: Table) -> pl.DataFrame:
    above = [name for name, span in table.text.groups for _ in range(span)] or [""] * len(table.text.header)
    names = [f"{group} {name}".strip() for group, name in zip(above, table.text.header, strict=True)]
    frame = pl.DataFrame(table.text.rows, dict.fromkeys(names, pl.String), orient="row")
    return frame.with_columns(pl.all().replace("-", None))


def _counts(found: Findings) -> dict[str, str]:
    models, seconds = found.table("models"), found.status.stages["seconds"].sum()
    counts = {"cells": found.run.manifest["cells"], "models": len(models)}
    counts |= {"seeds": models["seed"].n_unique()} if len(models) else {}
    shown = {name if count != 1 else name[:-1]: f"{count:,}" for name, count in counts.items()}
    return shown | ({"of task time": duration(float(seconds))} if seconds else {})


def _fixed_options(found: Findings) -> list[tuple[str, str, str]]:
    """What the names in tables and figures leave out."""
    lines = []
    for section in (section for section in SECTIONS if section in found.settings.columns):
        for own in groups(found.settings.drop_nulls(section), section):
            options = options_of(own, section)
            fixed = [column for column in options if column not in varying(own, [column])]
            words = own.select(option_text(own, column).alias(column) for column in fixed).row(0) if fixed else ()
            lines.append((heading(section), own[section][0], ", ".join(filter(None, words))))
    return lines


def render(found: Findings, folder_name: str) -> tuple[str, Files]:
    """The page, and the files that it expects in the folder of that name."""
    run, files, sections = found.run, Files(), sections_of(found)
    for table in (table for section in sections for table in section.tables):
        files.add_table(table, run.caveat)
    files["references.bib"] = (bibtex := bibliography(found)).encode()
    environment = Environment(
        loader=PackageLoader("orchestrator.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        run=run,
        written=f"{datetime.fromtimestamp(run.manifest['updated'], UTC):%Y-%m-%d %H:%M} UTC",
        counts=_counts(found),
        failed_models=len(upkeep.failed_models(found)),
        failed_tasks=len(found.status.failures),
        copies=copies_caution(found.table("models")),
        sections=sections,
        fixed_options=_fixed_options(found),
        spec=run.spec_text(),
        folder=folder_name,
        most_rows=ROWS_ON_THE_PAGE,
        draw=files.add_chart,
        bibtex=bibtex,
        inches=WIDTH,
    )
    return page, files
