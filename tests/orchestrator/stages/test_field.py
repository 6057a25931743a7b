"""Learnt triggers, attacks that control training, and what the tables say of them."""

import polars as pl
import pytest
import torch

from orchestrator.context import Context
from orchestrator.spec.reading import read_spec
from orchestrator.spec.resolved import as_document, dump
from orchestrator.spec.resources import Resources
from tests.quick_attacks import QUICK
from tests.support import DATASET, computed, plan_of, store_in, sweep, table, write_spec
from workers.training import Training

FASTNET = {"name": "fastnet", "recipe": "fast", "epochs": 3, "batch_size": 40}


def quick(name, **options):
    return {"name": name} | QUICK[name] | options


def test_one_surrogate_and_one_trigger_serve_all_rates_and_victims(tmp_path):
    attacks = [quick("label_consistent", rate=[0.05, 0.1]), quick("trojan_nn", target=[0, 1]), quick("narcissus")]
    attacks += [quick("issba", rate=[0.1, 0.2], target=[0, 1]), quick("narcissus", target=1), "none"]
    stages = plan_of(write_spec(tmp_path, attacks=attacks, models=[FASTNET | {"epochs": [1, 2]}])).summary()["stages"]
    assert [stages[name]["tasks"] for name in ("surrogate", "learn", "poison", "train")] == [1, 5, 10, 22]


def test_learnt_attacks_run_and_say_whether_they_control_training(tmp_path):
    attacks = [quick(name) for name in ("label_consistent", "lira", "input_aware")]
    sections = {"models": [FASTNET | {"epochs": 1}], "defenses": None}
    run = sweep(tmp_path, attacks=["none", *attacks, {"name": "wanet", "redraw": [False, True]}], **sections)
    models = table(run, "models")
    assert models["controls_training"].to_list() == [None, False, True, True, False, True]
    assert models["poisoned_count"].to_list() == [0, 12, 60, 12, 12, 12]
    again = sweep(tmp_path, attacks=[quick("label_consistent", rate=0.05)], **sections)
    assert not {"surrogate", "learn"} & set(computed(again)["stage"])


def test_redrawn_poison_differs_in_each_epoch_and_a_retraining_has_the_kept_set(tmp_path, monkeypatch):
    seen, step = [], Training._take_step
    monkeypatch.setattr(
        Training, "_take_step", lambda self, images, *rest: (seen.append(images.labels), step(self, images, *rest))
    )
    sweep(
        tmp_path,
        attacks=["bpp"],
        cleansers=["statistical_contamination"],
        models=[FASTNET | {"batch_size": 120}],
        defenses=None,
    )
    assert [torch.equal(labels, seen[0]) for labels in seen] == [True, False, False, True, True, True]


def test_a_source_specific_attack_is_judged_on_its_source_classes(tmp_path):
    attack = {"name": "badnets", "size": 8, "rate": 0.15, "source": ["1", "2"]}
    spec = {"attacks": [attack], "datasets": [DATASET | {"calibration_size": 40, "test_size": 50}], "models": [FASTNET]}
    run = sweep(tmp_path, **spec, defenses=["mahalanobis"])
    (victim,) = plan_of(tmp_path / "spec.yaml").victims

    context = Context("", store_in(tmp_path), Resources(), torch.device("cpu"))
    images, model = victim.triggered.open(context), victim.model.build(context)
    chosen = (images.labels == 1) | (images.labels == 2)
    answers = model(model.resize(images[chosen].pixels())).argmax(1)
    (row,) = table(run, "models").to_dicts()
    assert row["n_triggered"] == table(run, "detection")["n_triggered"].item() == 10
    assert row["asr"] == row["asr_all"] == (answers == 0).sum().item() / 10
    assert row["robust_accuracy"] == (answers == images.labels[chosen]).sum().item() / 10


def test_training_has_a_row_for_each_epoch_which_ends_in_the_models_row(tmp_path):
    dataset = DATASET | {"train_size": 1000}
    sections = {"models": [FASTNET | {"batch_size": 100, "schedule": "step", "epochs": 3}], "defenses": None}
    run = sweep(tmp_path, datasets=[dataset], **sections)
    curves, (model,) = table(run, "training"), table(run, "models").to_dicts()
    assert curves["epoch"].to_list() == [1, 2, 3] and curves["n_clean"].to_list() == [20, 20, 30]
    assert curves["lr"].to_list() == pytest.approx([model["model_lr"] / each for each in (1, 10, 100)])
    assert curves["loss"][0] > curves["loss"][2] == model["train_loss"] and curves["asr"][1] > 0.8
    assert curves.select("clean_accuracy", "asr").row(2) == (model["clean_accuracy"], model["asr"])

    longer = sweep(tmp_path, datasets=[dataset | {"test_size": 40}], **sections)
    assert "train" not in computed(longer)["stage"] and table(longer, "training")["asr"][:2].equals(curves["asr"][:2])
    other = sweep(tmp_path, datasets=[dataset | {"evaluate_on": "validation"}], **sections)
    assert "train" not in computed(other)["stage"]
    assert table(other, "training").select(pl.col("asr", "loss").null_count()).row(0) == (2, 0)


def test_a_recipe_makes_no_flips_of_traffic_signs_unless_told_to_and_nor_does_the_saved_spec(tmp_path):

    models = [FASTNET, FASTNET | {"augment": "flip"}]
    path = write_spec(tmp_path, datasets=["gtsrb", "cifar10"], models=models, defenses=None)
    (saved := tmp_path / "saved.yaml").write_text(dump(as_document(read_spec(path)), tmp_path))
    for each in path, saved:
        found = [victim.start.options.augment for victim in plan_of(each).victims]
        assert found == ["crop", "flip", "crop_flip", "flip"]
