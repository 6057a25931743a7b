"""Time the `patchsweep` command as a user starts it."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import psutil
import yaml

COMMAND = [sys.executable, "-m", "orchestrator"]
SECONDS_BETWEEN_LOOKS = 1.0


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """The peak resident memory of the command's own process, or of its largest Ray worker."""
    output: str


def _peak_megabytes(process: psutil.Process) -> float:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return 0.0


def _workers(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [child for child in process.children(recursive=True) if child.name().startswith("ray::")]
    return []


def execute(command: list[str], of_workers: bool = False) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        began, peak = time.perf_counter(), 0.0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(SECONDS_BETWEEN_LOOKS if of_workers else 0.02)
                break
            peak = max([peak, *map(_peak_megabytes, _workers(process) if of_workers else [process])])
        seconds = time.perf_counter() - began
        output.seek(0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed:\n{output.read()}")
        return Cost(seconds, peak, output.read())


def patchsweep(*arguments: object) -> Cost:
    return execute([*COMMAND, *map(str, arguments)], of_workers=arguments[0] == "run")


def write_spec(folder: Path, spec: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bench.yaml").write_text(yaml.safe_dump(spec))
    return folder / "bench.yaml"


@dataclass(frozen=True)
class Run:
    folder: Path
    cost: Cost

    @classmethod
    def of(cls, spec: dict[str, Any], results: Path) -> "Run":
        """Start-up, tables and report included."""
        return cls(results / "bench", patchsweep("run", write_spec(results, spec), "--results", results))

    def table(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.folder / f"{name}.parquet")

    def passes(self, stage: str) -> int:
        return int(self.table("tasks").filter(stage=stage)["forward_images"].sum())

    def weights(self) -> Path:
        """Of the run's only model."""
        key = self.table("tasks").filter(stage="train")["key"].item()
        return self.folder.parent / "store" / "entries" / f"{key}.safetensors"
