"""The references for the methods and data that a run used, as BibTeX."""

from collections import defaultdict

from orchestrator.analysis.text_tables import printable
from orchestrator.catalogue import OWN, papers_of, references
from orchestrator.report.findings import Findings
from orchestrator.results.glossary import SECTIONS


def bibliography(found: Findings) -> str:
    uses: dict[str, dict[str, None]] = defaultdict(dict, {references()[OWN]: {"patchsweep": None}})
    own = found.run.manifest.get("glossary", {}).get("bibtex", {})
    wanted = (*SECTIONS, "model_recipe", "model_group_rows", "model_group_cols")
    settings = found.settings.select(column for column in wanted if column in found.settings.columns)
    for setting in settings.unique(maintain_order=True).iter_rows(named=True):
        for name, key in papers_of(setting):
            uses[references()[key]][name] = None
        for section in SECTIONS:
            if entry := own.get(f"{section} {setting.get(section)}"):
                uses[entry.strip()][setting[section]] = None
    # BibTeX begins an entry at any @, also in a comment.
    return "\n".join(
        f"% {printable(', '.join(names)).replace('@', ' at ')}\n{entry}\n" for entry, names in uses.items()
    )
