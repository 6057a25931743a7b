"""The same work through the command line, Python and a Ray job, on a small and a large input."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from safetensors.torch import save_file

from benchmarks.command import COMMAND, execute, patchsweep, write_spec
from benchmarks.figures import VIT, Bench, Figure
from benchmarks.subjects import Splits, trained
from benchmarks.timing import timed
from orchestrator.execution.private_ray import PRIVATE_SETTINGS
from workers.guard.certified import CertifiedGuard
from workers.guard.guard import Guard
from workers.guard.poison import find_poison
from workers.images import Images
from workers.models.options import Model

NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
"""The cluster has no route out, and its processes end with the job."""
ON_A_FRESH_CLUSTER = """
ip link set lo up
mount -t tmpfs tmpfs /mnt && echo '{}' > /mnt/ray_bootstrap_config.yaml
HOME=/mnt RAY_TMPDIR=/mnt ray start --head --disable-usage-stats > /dev/null
began=$(date +%s.%N)
"$@"
echo $began $(date +%s.%N)
"""


def _as_job(spec: Path, results: Path) -> float:
    """From `submit` to its exit, on a cluster that is up but has run nothing."""
    environment = os.environ | PRIVATE_SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "HF_HUB_OFFLINE": "1"}
    environment["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9/"
    environment["HF_HOME"] = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    submit = [*COMMAND, "submit", str(spec), "--address=http://127.0.0.1:8265", f"--results={results}"]
    command = [*NAMESPACES, "sh", "-ec", ON_A_FRESH_CLUSTER, "sh", *submit]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"The job failed:\n{done.stdout}{done.stderr}")
    began, ended = map(float, done.stdout.splitlines()[-1].split())
    return ended - began


def _sweeps(bench: Bench, what: str, train: int, held_out: int) -> Iterator[Figure]:
    """Every stage: detection, certification and cleansing."""
    folder = bench.scratch / what.replace(" ", "-")
    defenses = [{"name": "patch_processing", "trials": 8}, {"name": "fused", "fpr": 0.1}]
    defenses.append({"name": "minority_reports", "patch_size": 9, "masks": 4})
    sections = {"datasets": [bench.sample(train, held_out, held_out)], "models": [bench.model(VIT, 64, epochs=1)]}
    spec = write_spec(folder, sections | {"attacks": ["badnets"], "defenses": defenses, "cleansers": ["fused"]})
    in_python = f"import patchsweep; patchsweep.run({str(spec)!r}, {str(folder / 'python')!r})"
    yield Figure(f"{what}, command line", patchsweep("run", spec, "--results", folder / "command").seconds, "s")
    yield Figure(f"{what}, Python", execute([sys.executable, "-c", in_python]).seconds, "s")
    yield Figure(f"{what}, Ray job", _as_job(spec, folder / "job"), "s")


def _saved(images: Images, folder: Path) -> Path:
    for place, (pixels, label) in enumerate(zip(images.pixels(), images.labels.tolist(), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / str(label) / f"{place}.png")
    return folder


def _own_model(bench: Bench) -> Iterator[Figure]:
    splits = Splits.of(bench.sample(2000, 400, 20))
    victim = trained(Model(**bench.model(VIT, 64, epochs=1)), splits.poisoned)
    weights, saved = bench.scratch / "model.safetensors", bench.scratch / "guard.safetensors"
    save_file({name: values.contiguous() for name, values in victim.network.state_dict().items()}, weights)
    sets = {"clean": splits.calibration, "few": splits.test, "many": splits.poisoned}
    clean, few, many = (_saved(images, bench.scratch / name) for name, images in sets.items())
    named, output = ("--model", VIT, "--weights", weights, "--image-size", 64), ("-o", bench.scratch / "found.parquet")

    def both(what: str, in_python: float, *arguments: object) -> Figure:
        return Figure(what, patchsweep(*arguments).seconds, "s on the command line", f"{in_python:.2f} s in Python")

    seconds, guard = timed(lambda: Guard.calibrate(victim, clean, fpr=0.1))
    yield both(
        f"calibrate, {len(splits.calibration)} images", seconds, "calibrate", clean, *named, "--fpr=0.1", "-o", saved
    )
    certified, certifier = CertifiedGuard(victim, None, "minority_reports", patch_size=9, masks=3), "minority_reports"
    for folder, count in ((few, len(splits.test)), (many, len(splits.poisoned))):
        seconds, _ = timed(lambda folder=folder: guard.scan(folder))
        yield both(f"scan, {count:,} images", seconds, "scan", folder, "--guard", saved, "--weights", weights, *output)
        seconds, _ = timed(lambda folder=folder: certified.scan(folder))
        options = ("--defense", certifier, "--patch-size=9", "--set=masks=3")
        yield both(f"scan by {certifier}, {count:,} images", seconds, "scan", folder, *named, *options, *output)
    seconds, _ = timed(lambda: find_poison(victim, many))
    yield both(f"clean, {len(splits.poisoned):,} images", seconds, "clean", many, *named, *output)


def figures(bench: Bench) -> Iterator[Figure]:
    yield from _sweeps(bench, "A small sweep", 200, 40)
    yield from _sweeps(bench, "A larger sweep", 3000, 400)
    yield from _own_model(bench)
