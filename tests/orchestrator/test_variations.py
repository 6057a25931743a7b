"""`--set`, `--name`, specs as dicts, and `diff`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import patchsweep
from orchestrator.jobs.shipping import SHIPPED_FOLDER, pack
from orchestrator.spec.cells import subjects_of
from orchestrator.spec.reading import Given, read_spec
from tests.support import MODEL, TINY, sweep, table, write_spec
from tests.synthetic import sweep_of, write_run

QUIETLY = "--in-process", "--cpus", "1", "--no-report"


def read(path, *overrides, **given):
    return read_spec(path, Given(overrides=overrides, **given))


def settings(spec):
    return [subject.columns | each.columns for subject in subjects_of(spec) for each in subject.settings]


@pytest.mark.parametrize(
    ("overrides", "edited"),
    [
        (["models.epochs=1"], {"models": [MODEL | {"epochs": 1}]}),
        (["Models.LR = [1e-3, 2e-4]"], {"models": [MODEL | {"lr": [1e-3, 2e-4]}]}),
        (["models.epochs=5", "models.epochs=1"], {"models": [MODEL | {"epochs": 1}]}),
        (["models.name=test_vit2"], {"models": [MODEL | {"name": "test_vit2"}]}),
        (["seeds=[3, 4]"], {"seeds": [3, 4]}),
        (["attacks=[none, {name: sig, rate: 0.01}]"], {"attacks": ["none", {"name": "sig", "rate": 0.01}]}),
        (["repairs=clp"], {"repairs": ["clp"]}),
        (
            ["defenses=[{name: [fused, strip, patch_drop]}]", "defenses.fpr=0.2", "defenses.Patch-Drop.trials=3"],
            {"defenses": [{"name": ["fused", "strip"], "fpr": 0.2}, {"name": "patch_drop", "trials": 3}]},
        ),
    ],
)
def test_an_override_is_the_same_as_an_edit_also_in_included_specs(tmp_path, overrides, edited):
    expected = settings(read(write_spec(tmp_path, "edited.yaml", **edited)))
    (outer := tmp_path / "outer.yaml").write_text(f"include: [{write_spec(tmp_path).name}]")
    assert settings(read(tmp_path / "spec.yaml", *overrides)) == settings(read(outer, *overrides)) == expected


def test_resources_keep_their_other_values(tmp_path):
    spec = read(write_spec(tmp_path, resources={"train": {"cpus": 2, "memory_gb": 3}}), "resources.train.cpus=1")
    assert (spec.resources["train"].cpus, spec.resources["train"].memory_gb) == (1, 3)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("models.epoch=1", "'epochs'"),
        ("model.epochs=1", "'models'"),
        ("epochs=1", "models.epochs=1"),
        ("attacks.wanet.rate=0.1", "no entry"),
        ("repairs.epochs=1", "has no repairs"),
        ("models.epochs=many", "--set models.epochs.*cannot be 'many'"),
        ("models.epochs=[1", "invalid YAML"),
        ("models.epochs", "KEY=VALUE"),
        ("resources.trian.cpus=1", "'train'"),
        ("name=other", "--name"),
    ],
)
def test_an_override_that_would_change_nothing_is_refused(tmp_path, override, words):
    with pytest.raises(patchsweep.InputError, match=words):
        read(write_spec(tmp_path), override)


def test_each_variation_has_a_plain_name_of_its_own(tmp_path):
    path = write_spec(tmp_path)
    targets = "a/b", "a_b", "A_b", "'a b'", "ab", "x" * 90, "x" * 91
    names = [read(path, f"attacks.target={each}").name for each in targets]
    assert len({name.lower() for name in names}) == len(targets) and not set("".join(names)) & set("/ '")
    assert read(path, "models.epochs=1").name == "tiny+models.epochs=1"
    with pytest.raises(patchsweep.InputError, match="slash"):
        read(path, name="../up")


def test_a_path_starts_where_it_was_typed_also_in_a_job(tmp_path, monkeypatch, command):
    path = write_spec(tmp_path / "specs", defenses=None, models=[MODEL | {"epochs": 0}])
    Image.new("RGB", (4, 4), "red").save(tmp_path / "logo.png")
    pack(read(path, "attacks.image=logo.png"), job := tmp_path / "job")
    (tmp_path / "logo.png").unlink()
    monkeypatch.chdir(job)
    options = f"--shipped={SHIPPED_FOLDER}", f"--typed-in={tmp_path}", "--set=attacks.image=logo.png", "--name=v"
    assert command("run", path, *options, *QUIETLY)[0] == 0
    assert table(job / "results/v", "models")["attack_image"].item() == str(tmp_path / "logo.png")


def test_a_variation_leaves_the_first_run_and_diff_shows_what_it_changed(tmp_path, command):
    first = sweep(tmp_path)
    before = table(first, "models")
    assert command("run", "spec.yaml", "--set", "models.epochs=1", "--name", "short", *QUIETLY)[0] == 0
    after = table(tmp_path / "results/short", "models")
    assert table(first, "models").equals(before) and after["model_epochs"].item() == 1
    found = json.loads(command("diff", first, "results/short", "--json")[1])
    assert found["spec"] == [{"key": "models.test_vit.epochs", "first": [2], "second": [1]}] and not found["versions"]
    models, training = found["results"][:2]
    losses = {"first": before["train_loss"].item(), "second": after["train_loss"].item()}
    assert {"row": "badnets", "metric": "train_loss"} | losses in models["changes"]
    assert (training["paired"], training["only_first"]) == (1, ["badnets, epoch 2"])
    assert "train_loss" in command("diff", first, "results/short")[1]
    assert command("diff", first, first)[1].count("no value differs") == len(found["results"])
    assert "holds 2 runs" in command("diff", "results", first)[2]


def test_diff_pairs_only_rows_that_correspond(tmp_path, command):
    write_run(tmp_path / "a", detection=sweep_of({"defense": "fused", "tpr": 0.5}, defense_fpr=[0.01, 0.05], seed=[0]))
    second = sweep_of({"defense": "fused", "tpr": 0.75}, defense_fpr=[0.05, 0.1, 0.2], seed=[0])
    write_run(tmp_path / "b", detection=[*second, second[0] | {"seed": 1}], repair=[{"repair": "clp"}])
    _, detection, repair = json.loads(command("diff", "a", "b", "--json")[1])["results"]
    assert detection["changes"] == [{"row": "badnets, fused fpr=0.05", "metric": "tpr", "first": 0.5, "second": 0.75}]
    assert (len(detection["only_first"]), len(detection["only_second"]), len(repair["only_second"])) == (1, 3, 1)


def test_a_dict_runs_as_its_file_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (4, 4), "red").save("logo.png")
    expected = table(sweep(tmp_path, attacks=[{"name": "badnets", "image": "logo.png"}], seeds=[0]), "detection")
    spec = TINY | {"attacks": ({"name": "badnets", "image": Path("logo.png")},), "seeds": np.arange(2)}
    run = patchsweep.run(spec, overrides={"seeds": range(1)}, name="mine", in_process=True, report=False)
    assert run.resolve() == tmp_path / "results/mine" and table(run, "detection").equals(expected)
    with pytest.raises(patchsweep.InputError, match="registered names"):
        patchsweep.run(TINY | {"defenses": [print]})


def test_another_variation_under_one_name_sets_the_earlier_tables_aside(tmp_path, command):
    run = sweep(tmp_path)
    for _ in range(2):
        assert command("run", "spec.yaml", "--set", "defenses.trials=2", "--name", "tiny", *QUIETLY)[0] == 0
    (earlier,) = run.glob("replaced-*")
    assert [table(each, "detection")["defense_trials"].item() for each in (earlier, run)] == [4, 2]
