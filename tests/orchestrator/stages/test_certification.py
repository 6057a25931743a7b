import polars as pl
import pytest
from rich.console import Console
from timm.models import VisionTransformer

from orchestrator.execution.connect import Backend
from orchestrator.plan import Planner
from orchestrator.spec.reading import Given, read_spec
from orchestrator.sweep import run_sweep
from tests.support import MODEL, ROOT, computed, plan_of, store_in, sweep, table, write_spec
from workers.certified.base import ConsensusDetector, Decisions
from workers.errors import InputError
from workers.models.grouped_vit import GroupedViT

GROUPED = MODEL | {"image_size": 64, "group_rows": 1, "group_cols": 2, "epochs": 3}
WINDOWS = {"name": "patchguard_pp", "patch_size": [1, 8], "tau": [0, 0.3]}
REPORTS = {"name": "minority_reports", "patch_size": 4, "masks": 2, "tau": [0, 0.3]}
CLEANSER = {"name": "patchcleanser", "patch_size": 4, "masks": 2}


def run(folder, *defenses, **model):
    return sweep(folder, attacks=None, models=[GROUPED | model], defenses=list(defenses))


def test_rows_for_every_setting_come_from_shared_passes(tmp_path):
    first = run(tmp_path, WINDOWS)
    assert computed(first).filter(pl.col("stage") != "train")["forward_images"].sum() == 30
    assert computed(run(tmp_path, REPORTS))["forward_images"].sum() == 30 * 4
    assert computed(run(tmp_path, REPORTS | {"tau": 0.9}, WINDOWS | {"patch_size": 5}))["forward_images"].sum() == 0
    whole = run(tmp_path, WINDOWS, REPORTS, CLEANSER)
    assert computed(whole).filter(stage="certify")["about"].str.contains("DoubleMasks").to_list() == [True]

    rows = table(whole, "certification")
    assert dict(rows.group_by("defense").agg(pl.col("passes_per_image").first()).rows()) == {
        "patchguard_pp": 1,
        "minority_reports": 5,
        "patchcleanser": 4,
    }
    assert len(rows) == 7 and rows["fooled_rate"].is_null().all()
    assert (rows["undefended_accuracy"] == table(whole, "models")["clean_accuracy"].item()).all()
    assert (rows["certified_accuracy"] <= rows["clean_accuracy"]).all()
    low, high = rows.filter(defense="patchguard_pp", defense_patch_size=8).sort("defense_tau").iter_rows(named=True)
    assert low["certified_accuracy"] > high["certified_accuracy"] and low["clean_accuracy"] < high["clean_accuracy"]
    assert low["patch_share"] == 1 / 64
    # The sample is stored at 32 px and enlarged to 64, where one pixel spreads over 8 and each further one over 2 more.
    assert dict(rows["defense_patch_size", "stored_patch_size"].rows()) == {1: 0, 4: 0, 8: 1}
    wider = table(run(tmp_path, WINDOWS | {"patch_size": [10, 15], "tau": 0}), "certification")
    assert wider.sort("defense_patch_size")["stored_patch_size"].to_list() == [2, 4]


def test_the_attack_fills_its_columns(tmp_path):
    rows = table(run(tmp_path, WINDOWS | {"patch_size": 16, "attack_steps": 2, "attack_locations": 2}), "certification")
    assert (rows["attacked_undefended_accuracy"] < rows["undefended_accuracy"]).all()
    assert (rows["fooled_rate"] <= 1 - rows["certified_accuracy"] + 1e-9).all()
    assert rows["attacked_alert_rate"].max() > 0 and (rows["attacked_alert_rate"] + rows["fooled_rate"]).max() <= 1


def test_a_violated_certificate_fails_the_run(tmp_path, monkeypatch):
    def certify_all_and_never_alert(self, label, dissent, support=None):
        return Decisions(label.long(), dissent < 0, dissent >= 0)

    monkeypatch.setattr(ConsensusDetector, "decide", certify_all_and_never_alert)
    folder = run(tmp_path, WINDOWS | {"patch_size": 16, "attack_steps": 2, "attack_locations": 2})
    assert "certified images" in table(folder, "tasks").filter(status="failed")["error"].item()
    assert table(folder, "certification").is_empty()


def test_a_diverged_model_is_marked_and_has_no_metrics(tmp_path):
    rows = table(run(tmp_path, WINDOWS, lr=1e30), "certification")
    assert rows["health"].to_list() == ["diverged"] * 4 and rows["certified_accuracy"].is_null().all()


def test_a_model_that_depends_on_its_batch_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(GroupedViT, "_pos_embed", lambda _, x: VisionTransformer._pos_embed(_, x - x.mean(0)))
    with pytest.raises(InputError, match="other images in its batch"):
        run(tmp_path, CLEANSER)


def test_an_unbounded_field_is_refused_at_planning(tmp_path):
    with pytest.raises(InputError, match="no bounded receptive field"):
        plan_of(write_spec(tmp_path, defenses=[WINDOWS]))


def test_the_baselines_spec_runs_on_a_few_images_and_plans_its_passes(tmp_path):
    small = "datasets=[{name: sample, train_size: 20, calibration_size: 10, test_size: 10, size: 16}]"
    overrides = small, "models.epochs=1", "models.image_size=16", "models.precision=float32"
    spec = read_spec(ROOT / "specs/small/patch-baselines.yaml", Given(overrides=overrides, name="few"))
    planned = Planner(store := store_in(tmp_path)).plan(spec).summary()["stages"]["certify"]["forward_passes"]
    run = run_sweep(spec, store, Backend(cpus=1, in_process=True), Console(quiet=True)).folder.location.local_path
    rows = table(run, "certification")
    assert rows["certified_accuracy"].count() == 8 and (rows["certified_accuracy"] <= rows["clean_accuracy"]).all()
    assert rows["passes_per_image"].to_list() == [16] * 3 + [1] * 5
    assert 3 * 10 * 16 < table(run, "tasks").filter(stage="certify")["forward_images"].sum() <= planned
