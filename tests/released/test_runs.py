import json

import polars as pl
import yaml
from polars.testing import assert_frame_equal

from orchestrator.results.collection import collect_garbage
from tests.support import computed, plan_of, store_in, table

MENDED = ["ibd_psc", "mahalanobis", "scale_up", "strip"]
"""Their scores were faulty."""
UPGRADE_STEP = {"twin_epochs": 0, "jitters": 0, "shuffles": 2}


def test_the_runs_answer_queries_and_report(released, command):
    status, output, _ = command("query", "results", "SELECT COUNT(*) AS n FROM detection", "--format", "csv")
    assert (status, output.split()) == (0, ["n", "9"])
    assert command("query", "results/search-tune", "SELECT trial FROM trials WHERE winner")[0] == 0
    assert "finished" in command("status", "results/study")[1]
    assert command("report", "results/study")[0] == 0
    assert "patchcleanser" in (released / "results/study/report.html").read_text()


def test_gc_keeps_their_entries(released):
    store = store_in(released)
    before = store.stored_keys()
    collect_garbage(store)
    assert len(before) > 60 and store.stored_keys() == before


def test_a_rerun_reuses_the_trainings_and_keeps_the_numbers(released, command):
    run = released / "results/study"
    before = {name: table(run, name) for name in ("models", "detection", "certification", "cleansing")}
    spec = yaml.safe_load((released / "study.yaml").read_text())
    (fused,) = (each for each in spec["defenses"] if isinstance(each, dict) and each["name"] == "fused")
    fused |= UPGRADE_STEP
    (released / "study.yaml").write_text(yaml.safe_dump(spec))
    assert command("run", "study.yaml", "--in-process", "--no-report")[0] == 0
    assert not {"prepare", "poison", "train", "certify"} & set(computed(run)["stage"])
    for name, old in before.items():
        kept = ~pl.col("defense").is_in(MENDED) if name == "detection" else True
        new, old = table(run, name).filter(kept).select(old.columns), old.filter(kept)
        if name == "detection":  # A cell's id follows its options, and fused has new ones.
            cell = pl.when(pl.col("defense") != "fused").then("cell")
            new, old = (each.with_columns(cell=cell) for each in (new, old))
        if name == "cleansing":  # The fused cleanser has a new option, and another default gap.
            new, old = (each.drop("cell", "cleanser_gap") for each in (new, old))
        assert_frame_equal(new, old, check_row_order=False)


def test_the_keys_of_images_and_models_stay(released):
    keys = json.loads((released / "wide-keys.json").read_text())
    stages = ("prepare", "weights", "poison", "train", "certify")
    kept = {key for key, (stage, about) in keys.items() if stage in stages or ": Plain(" in about}
    assert len(kept) > 100
    lost = [keys[key][1] for key in kept - plan_of(released / "wide.yaml").graph.tasks.keys()]
    # The one model that is retrained after the fused cleanser has another training set.
    assert sorted(about.partition(": ")[2] for about in lost) == [
        "Plain() on test images",
        "Plain() on triggered images",
    ]


def test_its_models_can_be_exported(released, command):
    status, output, said = command("export", "results/study", "--data", "-o", "out")
    assert status == 0, said
    assert len(output.split()) == len(table(released / "results/study", "models"))
