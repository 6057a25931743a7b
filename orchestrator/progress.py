"""Show a run's progress: live bars on a terminal, plain lines elsewhere."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from orchestrator.execution.ledger import Ledger, StageProgress

SECONDS_BETWEEN_LINES = 15
TASKS_SURVEYED_PER_SECOND = 20_000


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _tally(stage: StageProgress) -> str:
    counts = stage.counts
    extras = [f"{counts[status]} {status}" for status in ("running", "cached", "failed", "skipped") if counts[status]]
    return f"{counts['done'] + counts['cached']}/{counts.total()}" + (f" ({', '.join(extras)})" if extras else "")


def _outlook(stages: list[StageProgress], began: float) -> str:
    """Stages that run no model are too brief to wait for an estimate of."""
    unknown = any(stage.seconds_left is None for stage in stages if stage.stage in ("train", "score", "certify"))
    left = "estimating the time left" if unknown else f"about {_clock(sum(s.seconds_left or 0 for s in stages))} left"
    return f"{_clock(time.monotonic() - began)} elapsed, {left}"


def _bars(stages: list[StageProgress], began: float) -> Table:
    table = Table(box=None, show_header=False, caption=_outlook(stages, began), caption_justify="left")
    for stage in stages:
        left = f"{_clock(stage.seconds_left)} left" if stage.seconds_left else ""
        table.add_row(stage.stage, ProgressBar(1, stage.share_done, width=24), _tally(stage), left)
    return table


def _line(stages: list[StageProgress], began: float) -> str:
    unfinished = [f"{stage.stage} {_tally(stage)} {stage.share_done:.0%}" for stage in stages if stage.share_done < 1]
    return f"[{_outlook(stages, began)}] {'; '.join(unfinished)}"


@contextmanager
def showing_progress(ledger: Ledger, console: Console) -> Iterator[None]:
    began, stop = time.monotonic(), threading.Event()
    least_interval = len(ledger.status) / TASKS_SURVEYED_PER_SECOND
    if console.is_terminal:
        rate = 1 / max(0.5, least_interval)
        with Live(console=console, get_renderable=lambda: _bars(ledger.progress(), began), refresh_per_second=rate):
            yield
        return

    def print_lines() -> None:
        while not stop.wait(max(SECONDS_BETWEEN_LINES, least_interval)):
            console.print(_line(ledger.progress(), began))

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
