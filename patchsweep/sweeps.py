"""Run a spec from Python."""

import subprocess
import sys
from pathlib import Path

from workers.errors import InputError


def run(spec: str | Path, results: str | Path = "results", address: str | None = None) -> None:
    """Do what `patchsweep run` does. Raises `InputError` for bad input and `RuntimeError` if tasks failed.

    It takes a process of its own, because Ray's network settings are fixed when Ray is first imported.
    """
    command = [sys.executable, "-m", "orchestrator", "run", f"--results={results}"]
    command += [*([f"--address={address}"] if address else []), "--", str(spec)]
    messages = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            sys.stderr.write(line)
            messages.append(line)
    if process.returncode == 2:
        raise InputError("".join(messages).rpartition("Error: ")[2].strip())
    if process.returncode:
        raise RuntimeError(f"the run ended with status {process.returncode}; see its tasks.parquet")
