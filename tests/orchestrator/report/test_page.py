"""The files that `report` and `run` write."""

import io
import re
from html.parser import HTMLParser

import pytest
from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from rich.console import Console

from orchestrator.analysis.digest import print_digest
from orchestrator.analysis.runs import find_runs
from orchestrator.report import page
from orchestrator.report.drawing import Drawing, figure_of
from orchestrator.report.parts import Axis, HeatMap, Lines, Series
from orchestrator.report.style import settings
from tests.support import write_spec
from tests.synthetic import FUSED, PAPER_RULE, measured, sweep_of, write_run

AWKWARD = "=<script>\"a\" 'b' 5% _[$\\x$ 猫 Кот/../"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def drawn(monkeypatch):
    """The charts that a report asks for, in place of drawing them."""
    charts = []
    monkeypatch.setattr(page, "draw", lambda chart: charts.append(chart) or Drawing(b"pdf", b"svg", b"png"))
    return charts


def test_the_page_is_self_contained_and_its_links_lead_to_its_files(real_run, command, tmp_path):
    assert command("report", real_run, "-o", "out", "--figures", 1) == (0, f"Report: {tmp_path}/out/report.html\n", "")
    found = Page(tmp_path / "out/report.html")
    files = {link for link in found.links if not link.startswith(("data:image/png", "#"))}
    assert files == {f"report/{path.name}" for path in (tmp_path / "out/report").iterdir() if path.suffix != ".json"}
    assert not found.tags & {"script", "link"} and "Partial" not in found.text
    for pdf in (tmp_path / "out/report").glob("*.pdf"):
        assert b"/FontFile2" in pdf.read_bytes() and pdf.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_awkward_names_stay_text(tmp_path, command):
    subjects = sweep_of(dataset=[AWKWARD], attack_target=[AWKWARD, "0"])
    failure = {"stage": "train", "status": "failed", "about": AWKWARD, "error": AWKWARD}
    rows = [FUSED | subject for subject in subjects]
    run = write_run(tmp_path / "<script>[1]", "failed", tasks=[failure], models=subjects, **measured(rows))
    assert command("report", run, "--figures", 1)[0] == 0
    found = Page(run / "report.html")
    assert "script" not in found.tags and f"badnets target={AWKWARD}" in found.text and "Partial results" in found.text
    assert all(re.fullmatch(r"[a-z0-9-]+\.\w+", path.name) for path in (run / "report").iterdir())
    assert "'=<script>" in (run / "report/models.csv").read_text()
    latex = (run / "report/models.tex").read_text()
    assert r"5\% \_{[}\$\textbackslash{}x\$ 猫" in latex and "% Partial results" in latex


LONG = ["vit_base_patch16_224 image_size=224 lr=0.0001 weights=checkpoints/a_rather_long_name.pth", "_b", "wanet"]


@pytest.mark.parametrize(
    "chart",
    [
        Lines("", LONG[0], "", Axis("x"), Axis("y", True), [Series(name, [1, 2], [0, 1], "TPR") for name in LONG]),
        HeatMap("", LONG[0], "", "x", "y", LONG, LONG, [[0.5, None, 1]] * 3, "TPR (%)"),
    ],
)
def test_long_names_fit_inside_the_figure(chart):
    with style.context(["default", settings()]):
        figure = figure_of(chart)
        used = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    assert used.x0 >= 0 and used.y0 >= 0 and used.x1 <= figure.get_figwidth() and used.y1 <= figure.get_figheight()


def test_a_new_report_removes_the_old_ones_files_and_no_others(real_run, command, tmp_path, drawn):
    command("report", real_run, "-o", "out")
    (tmp_path / "out/report/mine.png").touch()
    assert len(list((tmp_path / "out/report").glob("*.png"))) == len(drawn) + 1
    command("report", real_run, "-o", "out", "--figures", 0)
    assert [path.name for path in (tmp_path / "out/report").glob("*.png")] == ["mine.png"]


def test_run_draws_only_what_has_changed_and_survives_a_failing_report(tmp_path, command, drawn, monkeypatch):
    def run(*options, **sections):
        drawn.clear()
        return command("run", write_spec(tmp_path, **sections), "--in-process", "--cpus", 1, *options)

    report = tmp_path / "results/tiny/report.html"
    assert run("--no-report")[0] == 0 and not report.exists()
    assert f"Report: {report}" in run()[1] and drawn
    assert f"Report: {report}" in run()[1] and not drawn
    more = {"defenses": [{"name": "patch_processing", "grid": 4, "trials": [2, 4]}]}
    monkeypatch.setattr(page, "draw", lambda chart: 1 / 0)
    status, output, message = run(**more)
    assert status == 0 and "Tables:" in output and "Report:" not in output
    assert "report could not be written: ZeroDivisionError" in message and "Traceback" not in message


def test_the_digest_says_when_it_picks_a_setting(tmp_path):
    for drops, is_picked in ((range(1, 4), False), (range(1, 40), True)):
        rows = [
            row | {"tpr": 0.5 + 0.4 * (row["defense_drop"] == 2), "tnr": 0.9}
            for row in sweep_of(PAPER_RULE, defense_drop=drops)
        ]
        (run,) = find_runs(write_run(tmp_path, **measured(rows)))
        print_digest(run.folder, Console(file=(file := io.StringIO()), width=200))
        text = " ".join(file.getvalue().split())
        assert "patch_processing drop=2 0.900" in text
        assert ("picked on the test images" in text) == is_picked == ("drop=1 " not in text)
