"""How quickly the reading commands answer: on a real run, and over 50 million made-up per-image rows.

python -m benchmarks.query [RUN [FOLDER]]    RUN is results/quick by default; FOLDER keeps the large table for reuse
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from pyarrow import parquet

from orchestrator.results.schema import SCHEMAS
from orchestrator.results.tables import ROWS_PER_GROUP
from orchestrator.storage.layout import FORMAT_VERSION

ROWS = 50_000_000
ROWS_PER_CELL = 2_000
REPEATS = int(os.environ.get("REPEATS", 5))
# A child's getrusage peak starts from its parent's, so the child reports its own.
SHOWING_COSTS = """
import atexit, sys, time
from orchestrator.cli import main
atexit.register(lambda: print("CPU:", time.process_time(), open("/proc/self/status").read(), file=sys.stderr))
main()
"""
AGGREGATES = {
    "by attack, defence and split": "SELECT attack, defense, split, COUNT(*) AS n, AVG(score) AS score, "
    "AVG(flagged) AS flagged FROM scores GROUP BY attack, defense, split",
    "by cell and split": "SELECT cell, split, AVG(flagged) AS flagged FROM scores GROUP BY cell, split",
}


def _row_group(index: int) -> pl.DataFrame:
    random, row = np.random.default_rng(index), pl.int_range(ROWS_PER_GROUP)
    cell, image = (row + index * ROWS_PER_GROUP) // ROWS_PER_CELL, row % (ROWS_PER_CELL // 2)
    drawn = pl.DataFrame({"score": random.normal(size=ROWS_PER_GROUP), "p_value": random.random(ROWS_PER_GROUP)})
    rows = drawn.with_columns(
        dataset=pl.lit("cifar10"),
        attack=pl.lit(pl.Series(["badnets", "blended", "sig", "refool", "wanet"])).gather(cell // 100 % 5),
        model=pl.lit("vit_base_patch16_224.augreg_in21k"),
        seed=cell // 500,
        defense=pl.lit(pl.Series(["fused", "strip", "scale_up", "patch_processing"])).gather(cell // 25 % 4),
        cell=cell.hash().cast(pl.String).str.head(16),
        split=pl.lit(pl.Series(["clean", "triggered"])).gather(row // (ROWS_PER_CELL // 2) % 2),
        image=pl.format("test/automobile/{}.png", image),
        label=image % 10,
        prediction=image % 10,
        flagged=pl.col("score") > 1.6,
    )
    return pl.concat([pl.DataFrame(schema=SCHEMAS["scores"]), rows], how="diagonal").rechunk()


def write_large_run(folder: Path) -> None:
    """As a sweep writes it: the same schema, row groups and compression."""
    folder.mkdir(parents=True, exist_ok=True)
    oldest = pl.CompatLevel.oldest()
    schema = pl.DataFrame(schema=SCHEMAS["scores"]).to_arrow(compat_level=oldest).schema
    with parquet.ParquetWriter(folder / "scores.parquet", schema, compression="zstd") as writer:
        for index in range(ROWS // ROWS_PER_GROUP):
            writer.write_table(_row_group(index).to_arrow(compat_level=oldest))
    (folder / "run.json").write_text(json.dumps({"format": FORMAT_VERSION, "state": "finished", "updated": 0}))


def measure(name: str, *arguments: str) -> None:
    costs = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", SHOWING_COSTS, *arguments], capture_output=True, text=True)
        found = re.search(r"CPU: (\S+).*VmHWM:\s*(\d+)", done.stderr, re.DOTALL)
        assert done.returncode == 0 and found, done.stderr
        costs.append((time.perf_counter() - began, float(found[1]), int(found[2]) * 1024 / 1e6))
    wall, cpu, memory = map(statistics.median, zip(*costs, strict=True))
    print(f"{name:52}{wall:8.2f}{cpu:8.2f}{memory:9.0f}", flush=True)


def main(run: str = "results/quick", folder: str | None = None) -> None:
    print(f"{f'medians of {REPEATS}, each a new process':52}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    measure("--help", "--help")
    measure("status", "status", run)
    measure("query", "query", run, "SELECT attack, defense, AVG(tpr) AS tpr FROM detection GROUP BY attack, defense")
    with tempfile.TemporaryDirectory() as scratch:
        measure("report", "report", run, "--output", scratch)
        large = Path(folder or scratch) / "large"
        if not (large / "run.json").exists():
            write_large_run(large)
        for name, sql in AGGREGATES.items():
            measure(f"{ROWS:,} rows, {name}", "query", str(large), sql, "--format", "csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
