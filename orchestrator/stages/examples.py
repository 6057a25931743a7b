"""The pictures of examples.parquet."""

from orchestrator.stages.victim import Victim

EXAMPLE_COLUMNS: dict[str, type] = {"image": str, "png": bytes}


def add_examples(victim: Victim) -> None:
    return
