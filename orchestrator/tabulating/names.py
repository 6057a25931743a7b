"""What a table's rows or columns are called. Equal names mean equal settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.settings import is_option, label, option_text, swept_options
from orchestrator.results.glossary import SECTIONS

CONTROL = "no backdoor"


@dataclass(frozen=True)
class Names:
    columns: Sequence[str]
    labels: Sequence[pl.Expr]
    notes: Sequence[str]

    @property
    def places(self) -> list[str]:
        """The columns that `labels` make."""
        return [f"the {column}" for column in self.columns]

    @classmethod
    def of(cls, frame: pl.DataFrame, columns: Sequence[str], on_axes: Sequence[str], is_headed: bool) -> "Names":
        """A component's name carries the options that vary and that are on no axis.

        Under a heading, an option's value needs no name.
        """
        rest = frame.drop(column for column in on_axes if is_option(column))
        labels, notes = [], list[str]()
        for column in columns:
            if column in SECTIONS:
                text, bases = _component(rest, column)
                notes += bases
            else:
                text = option_text(frame, column).str.splitn("=", 2).struct.field("field_1")
                is_number = frame.schema[column] != pl.String
                text = f"{column.partition('_')[2] or column}=" + text if is_number and not is_headed else text
            if column.startswith("attack_") and "attack" not in on_axes:
                text = pl.when(attack="none").then(pl.lit(CONTROL)).otherwise(text)
            labels.append(text.fill_null("").alias(f"the {column}"))
        return cls(columns, labels, notes)


def _ablated(settings: pl.DataFrame) -> dict[str, object] | None:
    """The setting that the others depart from, if it has the value of most in each of several options."""
    base = {column.name: column.mode()[0] for column in settings}
    is_usual = all(2 * column.eq_missing(base[column.name]).sum() > len(column) for column in settings)
    return base if settings.width > 1 and is_usual and base in settings.to_dicts() else None


def _component(frame: pl.DataFrame, section: str) -> tuple[pl.Expr, list[str]]:
    text, notes, swept = label(frame, section), [], swept_options(frame, section)
    for name in sorted({name for names in swept.values() for name in names}):
        own = frame.filter(pl.col(section) == name).select(each for each in swept if name in swept[each]).unique()
        if base := _ablated(own):
            spelt = {each: option_text(frame, each).fill_null(f"{each.partition('_')[2]}=null") for each in base}
            changes = (pl.when(pl.col(each).ne_missing(value)).then(spelt[each]) for each, value in base.items())
            short = pl.concat_str(section, *changes, separator=" ", ignore_nulls=True)
            text = pl.when(pl.col(section) == name).then(short).otherwise(text)
            words = pl.DataFrame([base], own.schema).select(each.alias(key) for key, each in spelt.items()).row(0)
            notes.append(f"{name} has {', '.join(words)} unless its name says otherwise.")
    return text.replace("none", CONTROL) if section == "attack" else text, notes
