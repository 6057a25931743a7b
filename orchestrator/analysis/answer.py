"""What `query` does around the SQL itself: its summary, its cautions and where it may write."""

import polars as pl

from orchestrator.analysis.results import TABLES, Results
from orchestrator.analysis.settings import SECTIONS, options_of, swept_options, varying
from orchestrator.analysis.sql import mentions
from orchestrator.analysis.summary import summarise
from orchestrator.analysis.text_tables import printable
from orchestrator.storage.location import Location
from workers.errors import InputError

_WITH_FIGURES = ("models", "detection", "perturbation", "certification", "cleansing", "scores")


def over_seeds_of(answer: pl.LazyFrame) -> pl.LazyFrame:
    """The summary, with only the options that tell its rows apart."""
    summary = summarise(answer)
    for section in SECTIONS:
        options = options_of(summary, section)
        needed = swept_options(summary, section) if section in summary.columns else varying(summary, options)
        summary = summary.drop(set(options) - set(needed))
    return summary.lazy()


def cautions(results: Results, sql: str, answer: pl.LazyFrame) -> list[str]:
    """Say so if rows are missing, or if unwell models may be in the answer unseen."""
    found = [printable(caveat) for caveat in results.caveats]
    if mentions(sql, "health") or "health" in answer.collect_schema():
        return found
    if any(mentions(sql, table) for table in _WITH_FIGURES) and mentions(sql, "select"):
        # A retrained model can be unwell when the model before it was not.
        tables = ("models", "cleansing") if mentions(sql, "cleansing") else ("models",)
        scans = (run.scan(table) for run in results.runs for table in tables)
        states = {state for scan in scans if scan is not None for state in scan.select("health").collect()["health"]}
        if unwell := ", ".join(sorted(states - {"ok"})):
            found.append(f"Some models are unwell ({unwell}), and this query never looks at `health`.")
    return found


def target_of(output: str, results: Results) -> Location:
    target = Location.of(output)
    if target.local_path:
        target = Location.of(target.local_path.resolve())
    if any(str(target) == str(run.folder.table_file(table)) for run in results.runs for table in TABLES):
        raise InputError(f"{output} is one of the run's own tables; write the answer under another name")
    if target.exists() and not target.info().is_file:
        raise InputError(f"{output} is not a plain file; give a file's name")
    return target
