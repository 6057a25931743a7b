from typing import ClassVar

import pytest
import torch

from tests.workers.guard.own import FORMAT, Net, contents, noise, predictions, save_all
from workers.cleansers import CLEANSERS
from workers.cleansers.base import Cleanser, Suspects
from workers.datasets import listing
from workers.errors import InputError
from workers.guard.borrowing import as_classifier
from workers.guard.certified import CertifiedGuard
from workers.guard.poison import find_poison
from workers.images import Images
from workers.inference import gather
from workers.models.small_field import DeclaredField


def small_field():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return DeclaredField(torch.nn.Conv2d(3, 3, 2, 2), size=2, stride=2)


@pytest.mark.parametrize(
    ("defense", "options"),
    [
        ("patchguard_pp", {"tau": 0}),
        ("minority_reports", {"tau": 0, "masks": 3}),
        ("patchcleanser", {"masks": 3}),
    ],
)
def test_a_patch_never_changes_a_certified_label(defense, options):
    model, pixels = small_field().train(), noise(60)
    guard = CertifiedGuard(model, FORMAT, defense, patch_size=4, **options)
    found = guard.scan(pixels, certify=True)
    assert guard.scan(pixels).equals(found.drop_columns("certified"))
    assert model.training
    pixels[:, :, 5:9, 5:9] = 255
    rows = list(zip(found.to_pylist(), guard.scan(pixels).to_pylist(), strict=True))
    assert 0 < sum(clean["certified"] for clean, _ in rows) < 60
    assert all(patched["label"] in (None, clean["label"]) for clean, patched in rows if clean["certified"])
    assert all((patched["label"] is None) == patched["alert"] for _, patched in rows)
    assert any(patched["alert"] for _, patched in rows) == (defense != "patchcleanser")


@pytest.mark.parametrize(
    ("defense", "options", "message"),
    [
        ("patchguard_pp", {"patch_size": 4}, "no bounded receptive field"),
        ("patchcleanser", {}, "patch_size: Field required"),
        ("patchcleanser", {"patch_size": 16, "patch_in": "input"}, "below the model's 16 px"),
        ("patchcleanser", {"patch_size": 4, "patch_in": "file"}, "'image' or 'input'"),
        ("patchcleanser", {"patch_size": 4, "attack_steps": 2}, "in a sweep"),
    ],
)
def test_a_defence_that_does_not_fit(defense, options, message):
    with pytest.raises(InputError, match=message):
        CertifiedGuard(Net(), FORMAT, defense, **options)


@pytest.mark.filterwarnings("ignore:do not remove")
@pytest.mark.parametrize("cleanser", sorted(CLEANSERS.keys() - {"abl", "statistical_contamination"}))
def test_every_cleanser_judges_a_folder_in_chunks_as_it_does_whole(cleanser, tmp_path, monkeypatch):
    model, pixels = Net().double(), noise(90)
    labels = predictions(Net(), pixels)
    save_all(tmp_path / "train", pixels, labels)
    save_all(tmp_path / "test", pixels[:3], labels)
    before = contents(tmp_path)
    monkeypatch.setattr(listing, "SHARD_IMAGES", 32)
    found = find_poison(model, tmp_path, FORMAT, cleanser)
    assert contents(tmp_path) == before

    order = [int(name[-7:-4]) for name in found["image"].to_pylist()]
    images, chosen = Images.of(pixels[order], labels[order]), CLEANSERS[cleanser]()
    whole = as_classifier(model, FORMAT).eval()
    fitted = {probe: probe.fit(whole, images, 0) for probe, _ in chosen.needs().values() if probe.needs_reference}
    expected = chosen.suspects(gather(whole, images, chosen.needs(), 0, fitted), images.labels)
    assert sorted(order) == list(range(90))
    assert found["score"].to_pylist() == pytest.approx(expected.score.tolist())
    assert (
        found["suspect"].to_pylist()
        == expected.removed.tolist()
        == [bool(text) for text in found["reasons"].to_pylist()]
    )


class ByLabel(Cleanser):
    reasons: ClassVar = {"it is not of class 0": 0, "it is of class 2": 1}

    def probes(self):
        return {}

    def suspects(self, evidence, labels):
        return Suspects(labels, labels > 0, {reason: labels > above for reason, above in self.reasons.items()})


def test_reasons_are_joined_and_a_drastic_verdict_warns(monkeypatch):
    monkeypatch.setitem(CLEANSERS, "by_label", ByLabel)
    with pytest.warns(UserWarning) as caught:
        found = find_poison(Net(), noise(3), FORMAT, "by_label", labels=[0, 1, 2])
    assert any("discard most of the set" in str(warning.message) for warning in caught)
    assert found["reasons"].to_pylist() == ["", "it is not of class 0", "it is not of class 0; it is of class 2"]


def test_a_training_set_needs_the_models_classes(tmp_path):
    with pytest.raises(InputError, match="needs labels"):
        find_poison(Net(), save_all(tmp_path / "flat", noise(4)), FORMAT)
    with pytest.raises(InputError, match="model has 3 classes, and the training folder has 2"):
        find_poison(Net(), save_all(tmp_path / "two", noise(4), [0, 1, 0, 1]), FORMAT)
