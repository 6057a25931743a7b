"""The manual's spec and extension examples work as printed."""

import inspect
import re
from dataclasses import is_dataclass

import pytest

import patchsweep
from docs import generate
from orchestrator.plan import Planner
from orchestrator.search.driver import plan_search
from orchestrator.spec.reading import read_spec
from tests.support import ROOT, plan_of, store_in
from workers.registry import is_built_in


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/specs.md"])
def test_the_example_spec_plans(tmp_path, page):
    (tmp_path / "spec.yaml").write_text(blocks(page, "yaml")[0])
    assert plan_of(tmp_path / "spec.yaml").summary()["cells"] > 1


def test_the_example_search_plans(tmp_path):
    (tmp_path / "spec.yaml").write_text(blocks("docs/tuning.md", "yaml")[0] + "  samples: 2\n")
    assert len(plan_search(read_spec(tmp_path / "spec.yaml"), Planner(store_in(tmp_path)))[1]) == 2


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {file}#{anchor}"


@pytest.mark.parametrize("page", generate.pages(), ids=lambda page: page.name)
def test_generated_tables_are_those_of_the_reference_runs(page):
    assert page.read_text() == generate.generated(page.read_text()), "Run `make docs`"


def test_an_edited_figure_would_be_noticed():
    page = (ROOT / "docs/attacks.md").read_text()
    edited = page.replace("| 100.0 ± 0.0 |", "| 99.0 ± 0.0 |", 1)
    assert edited != page == generate.generated(edited)


def public_functions():
    """A method that overrides another is described by that one."""
    for name in patchsweep.__all__:
        public = getattr(patchsweep, name)
        if inspect.isfunction(public):
            yield public
        elif inspect.isclass(public) and is_built_in(public.__module__):
            assert public.__doc__ and not public.__doc__.startswith(f"{name}("), f"{name} has no docstring"
            for key, member in vars(public).items():
                function = getattr(member, "__func__", member)
                is_written = inspect.isfunction(function) and function.__qualname__ == f"{name}.{key}"
                is_new = not key.startswith("_") and not any(hasattr(base, key) for base in public.__bases__)
                if is_written and (is_new or (key == "__init__" and not is_dataclass(public))):
                    yield function


def test_every_public_function_says_what_its_arguments_are():
    functions = list(public_functions())
    unexplained = [
        f"{function.__qualname__}: {name}"
        for function in functions
        for name in [each for each in inspect.signature(function).parameters if each not in ("self", "cls")] or [""]
        if not re.search(rf"\b{name}\b", function.__doc__ or "")
    ]
    assert len(functions) > 150 and unexplained == []
