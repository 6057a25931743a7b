"""Figures that fit a paper's column, and the references."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from orchestrator import catalogue
from orchestrator.analysis.runs import one_run
from orchestrator.report.bibliography import bibliography
from orchestrator.report.drawing import draw
from orchestrator.report.findings import Findings
from orchestrator.report.page import sections_of
from orchestrator.report.parts import HeatMap
from orchestrator.report.pictures import pictures
from orchestrator.spec.sections import ATTACK, method_sections
from tests.support import MODEL, sweep

PLUGIN = """
from patchsweep import Attack, register

@register("faint")
class Faint(Attack):
    bibtex: ClassVar[str] = "@misc{mine, title = {Faint}}"

    def stamp(self, pixels, trigger, draws, role):
        return pixels + 5 * (pixels < 128)
"""


def test_every_kind_of_figure_is_a_column_wide_as_svg_and_pdf(real_run):
    charts = {type(chart): chart for each in sections_of(Findings(one_run(real_run), 1)) for chart in each.charts}
    names = [f"a rather long name {place}" for place in range(10)]
    assert len(charts) == 5
    for chart in *charts.values(), HeatMap("a", "b", "c", "x", "y", names, names, np.ones((10, 10)), "z"):
        drawing = draw(chart)
        assert ElementTree.fromstring(drawing.svg).get("width") == "244.8pt"
        assert b"/MediaBox [ 0 0 244.8 " in drawing.pdf


def test_the_gallery_and_the_references_know_a_plug_in(tmp_path):
    (tmp_path / "mine.py").write_text(f"from typing import ClassVar\n{PLUGIN}")
    sections = {"plugins": ["mine.py"], "attacks": ["none", "faint", "wanet"], "models": [MODEL | {"epochs": 0}]}
    found = Findings(one_run(sweep(tmp_path, **sections)), 6)
    gallery = pictures(found).charts[0]
    shown = {each.title.partition(" ")[0]: place for place, each in enumerate(gallery.pictures)}
    clean, triggered, difference = (
        np.asarray(Image.open(io.BytesIO(each.png))).astype(int) for each in gallery.pictures[shown["faint"] - 1 :][:3]
    )
    assert len(gallery.pictures) == 6 and ((triggered - clean) * 51 == difference).all()
    assert gallery.pictures[shown["faint"]].detail == "difference x51"
    keys = set(re.findall(r"^@\w+\{(\w+),", bibliography(found), re.MULTILINE))
    assert keys == {"patchsweep2027", "xiao2017fashion", "mine", "nguyen2021wanet", "doan2023defending"}


@pytest.mark.parametrize("section", [ATTACK, *method_sections()], ids=str)
def test_every_built_in_method_has_its_paper(section):
    listed = catalogue.methods()[section.key]
    assert set(listed) == set(section.components) - {"none", "external"}
    for name, method in listed.items():
        module = __import__(section.components[name].__module__, fromlist=["_"])
        if cited := re.search(r"\((\w+) [\w. ]+, (\d{4})\)", module.__doc__):
            assert re.fullmatch(rf"{cited[1]} .*, {cited[2]}", catalogue.short_citation(method.paper))
    assert {*catalogue.NETWORKS.values(), *(key for keys in catalogue.DATASETS.values() for key in keys)} <= set(
        catalogue.references()
    )
