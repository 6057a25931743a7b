import io
import secrets
import subprocess

import polars as pl
import pytest
from PIL import Image

from orchestrator.storage.location import Location
from orchestrator.storage.store import Store
from tests.cluster.lab import BUCKET, HOME, JOBS_URL, Lab
from tests.support import COMMAND, MODEL, RESULT_TABLES, sweep, table, write_spec

SECTIONS = {
    "seeds": [0, 1],
    "attacks": [{"name": "blended", "image": "key.png", "alpha": 0.5}],
    "models": [MODEL | {"epochs": 25}],
    "resources": {"train": {"cpus": 1, "checkpoint_seconds": 0.2}, "score": {"shard_size": 15}},
}


@pytest.fixture(scope="session")
def lab():
    return Lab()


@pytest.fixture(scope="session")
def local_run(lab):
    """An undisturbed run on the laptop, whose disk no node can see."""
    (folder := HOME / "study").mkdir()
    Image.effect_mandelbrot((32, 32), (-2, -1, 1, 1), 50).save(folder / "key.png")
    return sweep(folder, **SECTIONS)


class Study:
    """The local run's spec, with an empty store in the bucket."""

    def __init__(self, local_run):
        self.local_run, self.spec = local_run, local_run.parents[1] / "spec.yaml"
        self.results = f"s3://{BUCKET}/{secrets.token_hex(4)}"
        self.store = Store(Location.of(self.results))

    def variant(self, **sections):
        return write_spec(self.spec.parent, "variant.yaml", **SECTIONS | sections)

    def start(self, *arguments, **options):
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)

    def submit(self, *options, spec=None, results=None):
        return self.start(
            "submit", spec or self.spec, "--address", JOBS_URL, "--results", results or self.results, *options
        )

    def finish(self, process, *statuses):
        output = process.communicate(timeout=600)[0]
        assert process.returncode in (statuses or [0]), output
        return output

    def table(self, name, run="tiny"):
        return pl.read_parquet(io.BytesIO((self.store.results / run / f"{name}.parquet").read()))

    def assert_undisturbed(self, run="tiny"):
        for name in RESULT_TABLES:
            assert self.table(name, run).equals(table(self.local_run, name)), name


@pytest.fixture
def study(local_run):
    return Study(local_run)
