"""Cleansers, repairs and audits in a sweep, and what comes out of it."""

import json

import polars as pl
import pytest
from safetensors.torch import load_file

import patchsweep as ps
from orchestrator.analysis.runs import find_runs
from orchestrator.report.findings import Findings
from orchestrator.report.page import sections_of
from tests.quick_defenses import QUICK
from tests.support import DATASET, computed, plan_of, sweep, table, write_spec

MODEL = {"name": "fastnet", "recipe": "fast", "epochs": 5, "batch_size": 30, "arguments": '{"widths": [24, 24, 24]}'}
ANP = {"name": "anp"} | QUICK["anp"]
SECTIONS = {
    "attacks": ["none", {"name": "badnets", "size": 8, "rate": 0.2}],
    "models": [MODEL],
    "defenses": None,
    "cleansers": [
        {"name": "spectral_signatures", "oracle": [False, True], "retrain": False},
        {"name": "statistical_contamination", "threshold": 100, "retrain": False},
        {"name": "abl", "isolated": 0.1, "unlearning_epochs": [0, 3], "unlearning_lr": 0.05},
    ],
    "repairs": [ANP | {"threshold": [0, 1]}, {"name": "fine_tune", "epochs": 2, "lr": 0.1}],
    "audits": [{"name": "mm_bd", "significance": [1e-200, 0.999999]} | QUICK["mm_bd"]],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("defences"), **SECTIONS)


def test_thresholds_share_one_optimisation_and_cleansers_one_pass(run):
    counts = dict(table(run, "tasks").group_by("stage").len().iter_rows())
    assert [counts[stage] for stage in ("fit", "audit", "retrain", "filter")] == [2, 2, 4, 7 + 1]
    assert not (table(run, "tasks")["status"] != "done").any()
    more = SECTIONS | {"name": "more", "repairs": [ANP | {"threshold": 0.5}]}
    assert set(computed(sweep(run.parents[1], **more))["stage"]) == {"repair", "score", "summarise"}


def test_repair_rows(run):
    rows, models = table(run, "repair").filter(attack="badnets"), table(run, "models").row(1, named=True)
    for metric in "clean_accuracy", "asr", "robust_accuracy":
        assert set(rows[f"{metric}_before"]) == {models[metric]}
    idle, emptied = (rows.filter(repair_threshold=each).row(0, named=True) for each in (0, 1))
    assert (idle["asr"], idle["der"], idle["asr_control"]) == (models["asr"], 0.5, models["asr_control"])
    assert emptied["health"] == "collapsed" and emptied["passes"] == idle["passes"] > 3 * 3 * 15
    tuned = rows.filter(repair="fine_tune").row(0, named=True)
    lost = max(0, tuned["clean_accuracy_before"] - tuned["clean_accuracy"])
    assert tuned["der"] == pytest.approx((max(0, tuned["asr_before"] - tuned["asr"]) - lost + 1) / 2)
    assert tuned["seconds"] > 0 and table(run, "repair").filter(attack="none")["der"].null_count() == 3


def test_audit_rows(run):
    rows = table(run, "audit")
    assert rows["is_backdoored"].to_list() == [False, False, True, True] and rows["score"].n_unique() == 2
    assert rows["flagged"].to_list() == (10 ** -rows["score"] <= rows["audit_significance"]).to_list()
    assert ps.summarise(rows)["flagged"].to_list() == rows["flagged"].cast(float).to_list()
    assert set(table(run, "recovered")["cell"]) == set(rows["cell"])


def test_only_an_oracle_is_told_the_rate_and_only_a_retraining_has_an_asr(run):
    rows = table(run, "cleansing").filter(attack="badnets")
    guess, told = (rows.filter(cleanser_oracle=each)["removed_count"].item() for each in (False, True))
    assert guess == 10 and 50 < told <= 60
    assert (
        rows["asr"].is_null().to_list() == (rows["cleanser"] != "abl").to_list() and not rows["asr_before"].has_nulls()
    )
    assert rows.filter(cleanser="abl").select("asr", "clean_accuracy").n_unique() == 2


def test_the_report_sets_attacks_against_methods(run):
    sections = {each.name: each for each in sections_of(Findings(find_runs(str(run))[0], 6))}
    grid, row = sections["repair"].tables[0].text, table(run, "repair").filter(attack="badnets", repair="fine_tune")
    assert grid.rows[0][0] == "badnets"
    assert (
        grid.rows[0][grid.header.index("fine_tune")]
        == f"{100 * row['clean_accuracy'][0]:.1f} / {100 * row['asr'][0]:.1f}"
    )
    (points,) = (each for each in sections["repair"].charts[0].series if each.name == "fine_tune")
    assert (points.x, points.y) == ([row["clean_accuracy_before"][0] - row["clean_accuracy"][0]], [row["asr"][0]])
    assert len(sections["audit"].charts[0].pictures) == 2 and len(sections["cleansing"].tables) == 2


def test_a_repaired_model_is_exported_and_evaluated_like_any_other(run, command, tmp_path):
    status, listed, _ = command(
        "export", run, "--repaired", "--where", "attack = 'badnets' AND repair = 'fine_tune'", "-o", "out"
    )
    (folder,) = map(tmp_path.joinpath, listed.split())
    row = json.loads((folder / "config.json").read_text())["patchsweep"]
    assert status == 0 and row["repair"] == "fine_tune" and "head.weight" in load_file(folder / "model.safetensors")
    again = {"models": [{"name": "fastnet", "weights": str(folder), "epochs": 0}], "attacks": SECTIONS["attacks"][1:]}
    found = table(sweep(tmp_path / "again", defenses=None, **again), "models")
    assert found.select("clean_accuracy", "asr").row(0) == (row["clean_accuracy"], row["asr"])


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"repairs": ["clp"]}, "followed by BatchNorm"),
        ({"repairs": ["fst"], "datasets": [DATASET | {"calibration_size": 0}]}, "calibration"),
        ({"cleansers": [{"name": "abl", "retrain": False}], "models": [MODEL | {"epochs": 0}]}, "epochs"),
    ],
)
def test_what_cannot_work_is_refused_at_planning(tmp_path, sections, words):
    with pytest.raises(ps.InputError, match=words):
        plan_of(write_spec(tmp_path, defenses=None, **sections))


def test_a_repair_and_an_audit_come_in_as_plug_ins(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import patchsweep as ps\n"
        "@ps.register('negate')\n"
        "class Negate(ps.Repair):\n"
        "    def repair(self, model, defender):\n"
        "        for each in model.head.parameters(): each.detach().neg_()\n"
        "@ps.register('heaviest')\n"
        "class Heaviest(ps.Audit):\n"
        "    def learn(self, model, defender): return {'norms': model.head_weight.norm(dim=1)}\n"
        "    def judge(self, learnt): return ps.Finding(True, 2.5, 3, learnt['norms'])\n"
    )
    run = sweep(tmp_path, plugins=["mine.py"], models=[MODEL], defenses=None, repairs=["negate"], audits=["heaviest"])
    assert table(run, "repair").select(pl.col("asr") < 0.1, pl.col("asr_before") > 0.9).row(0) == (True, True)
    assert table(run, "audit").select("flagged", "score", "suspect_class").row(0) == (True, 2.5, 3)
