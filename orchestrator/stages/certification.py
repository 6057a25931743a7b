"""The rows of certification.parquet."""

from orchestrator.stages.victim import Victim

CERTIFICATION_COLUMNS: dict[str, type] = {
    "health": str,
    "undefended_accuracy": float,
    "clean_accuracy": float,
    "certified_accuracy": float,
}


def add_certification(victim: Victim) -> None:
    return
