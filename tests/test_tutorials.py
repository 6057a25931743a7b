"""The tutorials run as they are printed, but on fewer images and for fewer steps."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

from tests.support import ROOT, table
from workers.attacks.learnt import attackers_model
from workers.datasets.cifar10 import CLASSES
from workers.models.build import untrained

RANDOM = np.random.default_rng(0)


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/tutorial-{page}.md").read_text(), re.DOTALL)


@pytest.fixture
def follow(command, tmp_path):
    """A block whose first line names a file is saved as that. Gives what the commands printed."""

    def steps(page, *overrides, **options):
        smaller = [f"--set={each}" for each in overrides]
        options |= {"plan": smaller, "run": [*smaller, "--in-process", "--cpus=1", "--no-report"]}
        for language, text in blocks(page):
            if language != "sh":
                (tmp_path / re.match(r"# (\S+)\n", text)[1]).write_text(text)
            for line in text.splitlines() if language == "sh" else ():
                _, verb, *arguments = shlex.split(line.replace("rounds=20", "rounds=1"))
                named = ["--name", arguments[0].removesuffix(".yaml")] * (verb == "run" and "--name" not in arguments)
                status, output, messages = command(verb, *arguments, *options.get(verb, ()), *named)
                assert status == 0, f"{line}\n{messages}"
                yield output

    return lambda *arguments, **options: list(steps(*arguments, **options))


def class_folders(folder, count):
    """Each class has a colour of its own."""
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for place in range(count):
            pixels = RANDOM.integers(0, 60, (32, 32, 3)) + 90 * np.array([label % 3, label // 3 % 3, label // 9])
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{place}.png")


def test_a_new_defence_ends_in_a_latex_table_within_40_lines(follow, tmp_path):
    assert sum(bool(line.strip()) for _, text in blocks("defence") for line in text.splitlines()) <= 40
    class_folders(tmp_path / "data/cifar10/train", 4)
    class_folders(tmp_path / "data/cifar10/test", 6)
    sizes = "datasets.train_size=40", "datasets.calibration_size=40", "datasets.test_size=10"
    printed = follow("defence", *sizes, "models.epochs=1")
    assert "Estimate: " in printed[0] and "defenses.blur_drop.width" in printed[3]
    assert table(tmp_path / "results/mine", "detection")["tnr"].count() == 15
    latex = (tmp_path / "table.tex").read_text()
    assert latex.startswith(r"\begin{tabular}") and "{Ours}" in latex and "\nwanet & " in latex
    if shutil.which("pdflatex"):
        document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", document], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)


def test_a_new_attack(follow, tmp_path):
    sizes = "datasets.train_size=50", "datasets.calibration_size=40", "datasets.test_size=20"
    printed = follow("attack", *sizes, "models.epochs=1", "attacks.amplitude=12")
    assert "ripple" in printed[1] and "clp" in printed[-1]
    assert not len(table(tmp_path / "results/defended", "tasks").filter(stage="train", status="done"))


def test_a_downloaded_model(follow, tmp_path):
    for name, count in ("clean", 4), ("held-out", 3), ("incoming", 1):
        class_folders(tmp_path / name, count)
    torch.save(untrained(attackers_model("resnet20", (32, 32)), 10).network.state_dict(), tmp_path / "model.pt")
    brief = ["--set=batch_size=1"]
    printed = follow("model", audit=brief, calibrate=["--set=twin_epochs=1"], repair=["--set=epochs=1"])
    assert (tmp_path / "trigger.png").exists() and len(pl.read_csv(tmp_path / "found.csv")) == 10
    assert "model.pt" in printed[-1] and "repaired.safetensors" in printed[-1]
