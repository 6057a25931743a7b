import csv
import json
import re
import threading
from copy import deepcopy
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from pyarrow.csv import read_csv
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from tests.quick_defenses import QUICK
from tests.workers.guard.own import CLASSES, FORMAT, Net, contents, noise, predictions, save_all
from workers.datasets import listing
from workers.defenses import DETECTORS
from workers.errors import InputError
from workers.guard.guard import Guard
from workers.inference import Plain
from workers.models.input_format import InputFormat

pytestmark = pytest.mark.filterwarnings("ignore:.*can_fire")


def calibrated(model=None, clean=None, detector="mahalanobis", **options):
    return Guard.calibrate(model or Net(), noise(60) if clean is None else clean, FORMAT, detector, **options)


@pytest.mark.parametrize("detector", DETECTORS)
def test_every_detector_survives_saving_and_leaves_the_module_alone(detector, tmp_path):
    model = Net().train()
    model.body[3].eval()
    before, random_state = deepcopy(model), torch.get_rng_state()
    guard = calibrated(model, noise(100), detector, **QUICK.get(detector, {}))
    found = guard.scan(noise(30, seed=1))
    guard.save(tmp_path / "guard")
    loaded = Guard.load(tmp_path / "guard", deepcopy(before))
    assert loaded.scan(noise(30, seed=1)).equals(found)
    assert loaded.scan(noise(30, seed=1), verdicts_only=True).equals(found.select(["image", "label", "flagged"]))

    assert [module.training for module in model.modules()] == [module.training for module in before.modules()]
    assert not any(module._forward_pre_hooks or module._forward_hooks for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert found["label"].to_pylist() == predictions(before, noise(30, seed=1)).tolist()
    by_score = found.sort_by([("score", "ascending"), ("p_value", "descending")])["p_value"].to_pylist()
    assert by_score == sorted(by_score, reverse=True) and 0 < by_score[-1] <= by_score[0] <= 1


def test_the_budget_holds_when_clean_images_come_sorted():
    clean = torch.cat([noise(200) // 4, noise(200, seed=1)])
    guard = calibrated(clean=clean, fpr=0.1)
    flagged = guard.scan(torch.cat([noise(300, seed=2) // 4, noise(300, seed=3)]))["flagged"].to_pylist()
    assert 0.05 < sum(flagged) / len(flagged) < 0.16


def test_every_form_of_the_same_images_gets_the_same_findings(tmp_path):
    guard, pixels = calibrated(), noise(5, seed=1, side=24)
    files = sorted(save_all(tmp_path, pixels).iterdir())
    expected = guard.scan(pixels).drop_columns("image")
    for form in tmp_path, str(tmp_path), files, pixels / 255, pixels.numpy(), [Image.open(file) for file in files]:
        assert guard.scan(form).drop_columns("image").equals(expected)
    assert guard.scan(tmp_path)["image"].to_pylist() == list(map(str, files))
    assert guard.scan(files[2])["score"][0].as_py() == pytest.approx(expected["score"][2].as_py(), rel=1e-4)


def test_class_folders_give_labels_and_names(tmp_path):
    pixels = noise(90)
    labels = predictions(Net(), pixels)
    guard = calibrated(clean=save_all(tmp_path / "right", pixels, labels))
    assert guard.settings.accuracy == 1
    assert guard.scan(pixels)["class"].to_pylist() == [CLASSES[label] for label in labels]
    with pytest.warns(UserWarning, match="another order"):
        assert calibrated(clean=pixels, labels=(labels + 1) % 3).settings.accuracy == 1
    with pytest.warns(UserWarning, match="agrees with only"):
        calibrated(clean=pixels, labels=torch.arange(90) % 3)
    assert calibrated(clean=save_all(tmp_path / "batches", pixels, labels % 2)).settings.accuracy is None
    save_all(tmp_path / "whole" / "train", pixels, labels)
    with pytest.raises(InputError, match="not trained on"):
        calibrated(clean=tmp_path / "whole")


class Wrapped(Net):
    def forward(self, pixels):
        return SimpleNamespace(logits=super().forward(pixels))


class Means(nn.Module):
    def forward(self, pixels):
        return pixels.mean((2, 3))


def deeper():
    model = Net()
    model.body.extend([nn.Conv2d(4, 6, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(6, 4, 3, padding=1)])
    return model


class WithoutGradients(Net):
    @torch.no_grad()
    def forward(self, pixels):
        return super().forward(pixels)


def uncopiable():
    (model := Net()).lock = threading.Lock()
    return model


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("make", [lambda: torch.jit.script(Net()), WithoutGradients, uncopiable])
def test_a_module_that_cannot_be_trained_is_guarded_without_a_twin(make):
    with pytest.warns(UserWarning, match="cannot train a twin"):
        guard = calibrated(make(), noise(100), "fused", dropouts=0)
    guards = guard, calibrated(Net(), noise(100), "fused", dropouts=0, twin_epochs=0)
    scores = [each.scan(noise(8, seed=1))["score"].to_pylist() for each in guards]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_the_twin_is_trained_also_when_the_caller_has_turned_gradients_off():
    expected = calibrated(Net(), noise(100), "fused").scan(noise(8, seed=1))["score"].to_pylist()
    with torch.inference_mode():
        guard = calibrated(Net(), noise(100), "fused")
    assert guard.scan(noise(8, seed=1))["score"].to_pylist() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*cannot train a twin")
def test_a_module_that_shows_no_layer():
    with pytest.raises(InputError, match="no linear or convolutional layer"):
        calibrated(Means(), noise(100), "fused")
    for guard in calibrated(Means(), noise(100), "fused", activations=False, dropouts=0), calibrated(Means()):
        assert len(set(guard.scan(noise(8, seed=1))["score"].to_pylist())) > 1


@pytest.mark.parametrize("make", [Wrapped, deeper, lambda: Net().double(), lambda: Net().bfloat16()])
def test_unusual_modules(make):
    assert len(set(calibrated(make(), noise(100), "fused").scan(noise(8, seed=1))["score"].to_pylist())) > 1


def test_features_come_from_the_layer_that_runs_last():
    assert calibrated().calibration.filler["plain"]["features"].shape == (1, 1, 64)


def test_other_weights_are_refused(tmp_path):
    model = Net()
    guard = calibrated(model)
    guard.save(tmp_path / "guard")
    Guard.load(tmp_path / "guard", nn.DataParallel(torch.compile(Net(), backend="eager")))
    with pytest.raises(InputError, match="other weights"):
        Guard.load(tmp_path / "guard", Net(seed=1))
    guard.scan(noise(1))
    model(noise(4).float())  # In training mode, which moves the BatchNorm statistics.
    with pytest.raises(InputError, match="other weights"):
        guard.scan(noise(1))


def test_files_that_are_no_current_guard(tmp_path, monkeypatch):
    calibrated().save(file := tmp_path / "guard")
    with safe_open(file, "pt") as stored:
        header = json.loads(stored.metadata()["patchsweep_guard"]) | {"format_version": 99}
    save_file(load_file(file), tmp_path / "newer", {"patchsweep_guard": json.dumps(header)})
    save_file(Net().state_dict(), tmp_path / "weights")
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-10])
    monkeypatch.setattr(Plain, "version", 99)
    cases = {"newer": "format 99", "weights": "not a guard", "cut": "cannot read", "absent": "cannot read"}
    for name, message in (cases | {"guard": "another version of mahalanobis"}).items():
        with pytest.raises(InputError, match=message):
            Guard.load(tmp_path / name, Net())


def test_any_damage_to_a_guard_is_named(tmp_path):
    guard, model = calibrated(detector="scale_up"), Net()
    guard.save(file := tmp_path / "guard")
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
    for damaged in [*flipped, whole[:-200] + bytes(200), whole[:-1], b""]:
        file.write_bytes(damaged)
        with pytest.raises(InputError, match=re.escape(str(file))):
            Guard.load(file, model)
    file.write_bytes(flipped[-1])
    with pytest.raises(InputError, match="does not match its checksum"):
        Guard.load(file, model)
    guard.save(file)
    assert file.read_bytes() == whole


def test_only_a_file_of_the_same_kind_is_replaced(tmp_path):
    guard = calibrated()
    save_file(Net().state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "labels.csv").write_text("image,label\na.png,1\n")
    (tmp_path / "junk.csv").write_bytes(bytes(range(255, 0, -1)))
    (tmp_path / "junk.parquet").write_text("notes")
    pq.write_table(guard.scan(noise(1)).add_column(0, "attack", [["sig"]]), tmp_path / "scores.parquet")
    before, passes = contents(tmp_path), guard.model.passes
    for file in before:
        with pytest.raises(InputError, match="exists and is not a guard"):
            guard.save(file)
        if file.suffix != ".safetensors":
            with pytest.raises(InputError, match="exists and is not a table of findings"):
                guard.scan_to(file, noise(1))
    assert (contents(tmp_path), guard.model.passes) == (before, passes)
    for name, read in ("found.csv", read_csv), ("found.parquet", pq.read_table):
        (tmp_path / name).touch()
        for count in 1, 2, 3:
            guard.scan_to(tmp_path / name, noise(count), verdicts_only=count == 2)
            assert len(read(tmp_path / name)) == count


def test_a_scan_streams_and_a_failed_one_keeps_the_old_output(tmp_path, monkeypatch):
    guard, folder = calibrated(), save_all(tmp_path / "images", noise(10))
    monkeypatch.setattr(listing, "SHARD_IMAGES", 4)
    guard.scan_to(output := tmp_path / "found.parquet", folder)
    assert pq.read_table(output).equals(guard.scan(folder))
    (folder / "009.png").write_bytes(b"junk")
    assert len(next(guard.stream(folder))) == 4
    with pytest.raises(InputError, match=r"009\.png"):
        guard.scan_to(output, folder)
    assert len(pq.read_table(output)) == 10
    assert sorted(file.name for file in tmp_path.iterdir()) == ["found.parquet", "images"]


def test_names_stay_text_in_csv(tmp_path, monkeypatch):
    guard = calibrated()
    guard.settings = guard.settings.model_copy(update={"classes": ("=a", "=b", "=c")})
    monkeypatch.chdir(tmp_path)
    names = ['"a", b\n.png', "+1.png", "-1.png", "=SUM(1).png", "@é.png"]
    for name in names:
        Image.new("RGB", (16, 16)).save(name)
    guard.scan_to("found.csv", ".")
    with (tmp_path / "found.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["image"] for row in rows] == [names[0], *(f"./{name}" for name in names[1:])]
    assert rows[0]["class"].startswith("'=")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clean": noise(20), "fpr": 0.01}, "at least 197"),
        ({"clean": noise(5), "detector": "patch_drop"}, "at least 10"),
        ({"clean": noise(60) / 128 - 1}, "floats from 0 to 1"),
        ({"clean": noise(60)[None]}, r"\(images, 3, height, width\)"),
        ({"clean": "nowhere"}, "no file or folder nowhere"),
        ({"clean": []}, "no images"),
        ({"labels": [0, 1]}, "60 whole numbers"),
        ({"labels": [3] * 60}, "from 0 to 2"),
        ({"calibration_size": 61}, "the 60 images"),
        ({"detector": "fusd"}, "Did you mean 'fused'"),
        ({"frp": 0.1}, "Did you mean 'fpr'"),
        ({"fpr": 5}, "fpr: .*less than 1"),
        ({"input_format": None}, "InputFormat"),
        ({"input_format": InputFormat(16, (0.5,), (0,))}, "positive deviations"),
        ({"input_format": InputFormat(32, (0.5,), (1,))}, "cannot take RGB images of 32x32 px"),
        ({"model": nn.Conv2d(3, 3, 1)}, r"logits of shape .* not shape \(2, 3, 16, 16\)"),
        ({"model": nn.Sequential(Net(), nn.Threshold(9, torch.nan))}, "NaN"),
    ],
)
def test_bad_input_says_why(arguments, message):
    usual = {"model": Net(), "clean": noise(60), "input_format": FORMAT, "detector": "mahalanobis"}
    with pytest.raises(InputError, match=message):
        Guard.calibrate(**(usual | arguments))
