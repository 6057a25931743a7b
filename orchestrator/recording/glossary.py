"""Put what kinds and components declare into the plain data that readers use.

`python -m orchestrator.recording.glossary` writes that of the built-ins, for runs and frames that carry none.
"""

import json
from dataclasses import asdict
from typing import Any

from orchestrator.kinds.base import kinds
from orchestrator.recording.schema import schemas
from orchestrator.results.glossary import BUILT_IN_FILE
from orchestrator.spec.sections import all_sections, method_sections
from workers.defenses import DETECTORS
from workers.options import Plot


def _plots() -> dict[str, Any]:
    """An option that declares nothing is held at the default of the first component that has it."""
    plots: dict[str, Any] = {}
    for section in method_sections():
        for component in section.components.values():
            for option, field in component.model_fields.items():
                hint = next((asdict(each) for each in field.metadata if isinstance(each, Plot)), {})
                known = {name: value for name, value in hint.items() if value is not None}
                usual = {"usual": field.default} if type(field.default) in (int, float, str, type(None)) else {}
                column = f"{section.column}_{option}"
                plots[column] = usual | known | plots.get(column, {})
    return plots


def declared() -> dict[str, Any]:
    tables, columns = [table for kind in kinds() for table in kind.tables], schemas()
    described = {
        table.name: {name: value for name, value in vars(table).items() if name not in ("name", "columns")}
        for table in tables
    }
    for name, table in described.items():
        table["has_health"] = "health" in columns[name]
    histograms = {name: list(map(asdict, each.histograms)) for name, each in DETECTORS.items() if each.histograms}
    sections = [section.column for section in method_sections()]
    bibtex = {
        f"{section.column} {name}": str(entry)
        for section in all_sections()
        for name, component in section.components.items()
        if (entry := getattr(component, "bibtex", None))
    }
    parts = {"sections": sections, "tables": described, "plots": _plots(), "histograms": histograms, "bibtex": bibtex}
    return json.loads(json.dumps(parts))


if __name__ == "__main__":
    BUILT_IN_FILE.write_text(json.dumps(declared(), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
