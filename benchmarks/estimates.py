"""What `plan` expects of some specs, against real runs into an empty store.

python -m benchmarks.estimates quick small/field-held-out
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.command import patchsweep
from benchmarks.figures import Figure


def figures(spec: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as results:
        printed = patchsweep("plan", spec, "--results", results, "--json").output
        expected = json.loads(printed[printed.index("{") :])["estimate"]
        seconds = patchsweep("run", spec, "--results", results).seconds
        size = sum(file.stat().st_size for file in Path(results).rglob("*") if file.is_file())
    for what, guess, real, unit in (
        ("time", expected["seconds"], seconds, "s"),
        ("disk", expected["bytes"] / 1e6, size / 1e6, "MB"),
    ):
        yield Figure(f"{spec}, {what}", guess / real, "of the real", f"{guess:.0f} against {real:.0f} {unit}", 0.5, 2)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(*figures(each), sep="\n", flush=True)
