"""Rewrite the manual's generated tables. `make docs` runs it, and a test fails if that would change anything.

A table lies between a comment with the command that prints it and `<!-- end -->`.
"""

import re
import shlex
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from typer.testing import CliRunner

from orchestrator.catalogue import OWN, methods, short_citation
from orchestrator.cli import app
from workers.attacks.learnt import LearntAttack
from workers.certified.base import Certifier
from workers.defenses.model_level import ModelDefense
from workers.options import DatasetInfo, summary_of
from workers.registry import all_registries
from workers.repairs.base import Repair

ROOT = Path(__file__).parents[1]
GENERATED = re.compile(r"(<!-- (patchsweep .*?|methods) -->\n).*?(<!-- end -->)", re.DOTALL)
CIFAR10 = DatasetInfo(tuple("0123456789"), (32, 32), (5000,) * 10, 1000, 9000)


def _cost(component: Any) -> str:
    if issubclass(component, Certifier):
        return f"{component(patch_size=32).usual_passes((224, 224))} an image"
    method = component()
    if isinstance(method, LearntAttack):
        surrogate = method.surrogate_model(CIFAR10.shape)
        return f"{method.learning_passes(CIFAR10) + (surrogate.epochs * CIFAR10.train_size if surrogate else 0):,}"
    if isinstance(method, ModelDefense):
        return f"{method.learning_passes(CIFAR10) + (method.passes(CIFAR10) if isinstance(method, Repair) else 0):,}"
    return f"{method.passes_per_image()} an image" if hasattr(method, "passes_per_image") else "0"


def _methods() -> Iterator[str]:
    yield "| Kind | Name | Paper | What it does | Threat model | Passes | Checked against |\n" + "|---" * 7 + "|\n"
    for section, listed in methods().items():
        for name, method in listed.items():
            registry = next(each for each in all_registries() if each.section == section and name in each)
            paper = "Ours" if method.paper == OWN else short_citation(method.paper)
            what = re.sub(r"[|*_<]", r"\\\g<0>", summary_of(registry[name]))
            cells = registry.what, f"`{name}`", paper, what, method.threat_model, _cost(registry[name]), method.check
            yield f"| {' | '.join(cells)} |\n"


def _printed(command: str) -> str:
    with chdir(ROOT):
        result = CliRunner().invoke(app, [*shlex.split(command)[1:], "--format=markdown"], catch_exceptions=False)
    assert not result.exit_code, result.output
    return re.sub(r"( ) +|(---)-+", r"\1\2", result.stdout)


def generated(page: str) -> str:
    def filled(found: re.Match[str]) -> str:
        return found[1] + ("".join(_methods()) if found[2] == "methods" else _printed(found[2])) + found[3]

    return GENERATED.sub(filled, page)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


if __name__ == "__main__":
    for path in pages():
        path.write_text(generated(path.read_text(encoding="utf-8")), encoding="utf-8")
