"""A guard's certificate against a patch at every place in the image that was handed over."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from patchsweep import CertifiedGuard, DeclaredField, InputError, InputFormat
from tests.support import ROOT
from tests.workers.guard.own import Net, noise, save_all
from workers.datasets import listing

GREY = 128
TAKES = InputFormat(16, (GREY / 255,), (1,))
DEFENSES = {"patchguard_pp": {}, "minority_reports": {"masks": 16}, "patchcleanser": {"masks": 5}}


class Tripwire(nn.Module):
    """Class 0 for a grey image, and class 1 once any pixel in sight is not grey. So no leak goes unpunished."""

    def forward(self, pixels):
        tripped = (pixels.abs().amax(1) > 1e-4).float()
        return torch.stack([torch.full_like(tripped, 9), 1e4 * tripped], 1)


def tripwire():
    return DeclaredField(Tripwire(), size=1, stride=1)


def grey(height, width):
    return np.full((height, width, 3), GREY, np.uint8)


def every_patch(height, width, side, step=1):
    rows, columns = ([*range(0, length - side, step), length - side] for length in (height, width))
    for row, column in itertools.product(rows, columns):
        image = grey(height, width)
        image[row : row + side, column : column + side] = 255
        yield Image.fromarray(image)


def beaten(guard, clean, patched):
    assert guard.scan(clean, certify=True).select(["label", "certified"]).to_pylist()[0] == {
        "label": 0,
        "certified": True,
    }
    return guard.scan(patched)["label"].to_pylist().count(1)


@pytest.mark.parametrize("defense", DEFENSES)
@pytest.mark.parametrize(
    ("shape", "side", "framing"),
    [
        ((10, 10), 2, {}),
        ((18, 18), 3, {}),
        ((9, 20), 2, {}),
        ((14, 11), 2, {"crop": 0.75}),
        ((13, 13), 2, {"size": 20}),
        ((18, 18), 2, {"size": 12, "crop": 0.875}),
    ],
)
def test_no_patch_in_the_image_beats_a_certificate(defense, shape, side, framing):
    options = DEFENSES[defense] | ({"masks": 6} if defense == "minority_reports" else {})
    guard = CertifiedGuard(tripwire(), TAKES, defense, patch_size=side, **framing, **options)
    assert beaten(guard, Image.fromarray(grey(*shape)), list(every_patch(*shape, side))) == 0


def test_a_photo_may_have_a_patch_larger_than_the_models_input():
    guard = CertifiedGuard(tripwire(), TAKES, "patchguard_pp", patch_size=100)
    assert beaten(guard, Image.fromarray(grey(400, 600)), list(every_patch(400, 600, 100, step=47))) == 0


def test_patches_at_the_input_are_an_option():
    options = {"patch_size": 2, "patch_in": "input"}
    guard = CertifiedGuard(tripwire(), TAKES, "patchguard_pp", **options)
    assert guard.input_patch_size(8, 8) == 2
    assert beaten(guard, Image.fromarray(grey(16, 16)), list(every_patch(16, 16, 2))) == 0
    assert beaten(guard, Image.fromarray(grey(8, 8)), list(every_patch(8, 8, 2))) > 0


def test_files_of_mixed_sizes_and_turns_each_get_their_own_footprint(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "SHARD_IMAGES", 50)
    patched = [*every_patch(8, 14, 2), *every_patch(16, 16, 2, step=3), *every_patch(520, 9, 2, step=90)]
    for place in np.random.default_rng(0).permutation(len(patched)):
        exif = Image.Exif()
        exif[0x0112] = 1 + int(place) % 8
        patched[place].save(tmp_path / f"{place * 37 % 1000:03}.png", exif=exif)
    guard = CertifiedGuard(tripwire(), TAKES, "patchguard_pp", patch_size=2)
    found = guard.scan(tmp_path)
    assert found["image"].to_pylist() == sorted(map(str, tmp_path.iterdir()))
    assert found["alert"].to_pylist() == [True] * len(patched)


class Sharpness(nn.Module):
    """Tells bicubic enlarging, which overshoots at an edge, from bilinear."""

    def forward(self, pixels):
        return torch.stack([torch.full((len(pixels),), 9.0), 1e4 * (pixels.amax((1, 2, 3)) > 0.21)], 1)


def test_the_other_files_in_a_scan_have_no_say_in_a_label():
    stripes = grey(12, 12)
    stripes[:, np.arange(12) % 4 < 2] += 51
    clean, patched = Image.fromarray(stripes), []
    for row, column in itertools.product(range(12), repeat=2):
        patched.append(clean.copy())
        patched[-1].putpixel((column, row), (0, 0, 0))
    guard = CertifiedGuard(Sharpness(), TAKES, "minority_reports", patch_size=1, masks=3)
    among_others = guard.scan([clean, Image.fromarray(grey(20, 20))], certify=True).to_pylist()[0]
    assert among_others["certified"]
    assert set(guard.scan(patched)["label"].to_pylist()) <= {among_others["label"], None}


def test_a_jpeg_is_decoded_whole_and_floats_are_rounded_pixel_by_pixel(tmp_path):
    guard = CertifiedGuard(Net(), InputFormat(16, (0.5,), (0.25,)), "minority_reports", patch_size=40, masks=2)
    seen = []
    guard.model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    Image.fromarray(np.random.default_rng(0).integers(256, size=(640, 640, 3), dtype=np.uint8)).save(tmp_path / "a.jpg")
    decoded = torch.from_numpy(np.array(Image.open(tmp_path / "a.jpg"))).permute(2, 0, 1)
    last = []
    for form in tmp_path, decoded, (decoded / 255 + 1e-3).clamp(0, 1):
        guard.scan(form, certify=True)
        last.append(seen[-1])
    assert torch.equal(last[0], last[1]) and torch.equal(last[0], last[2])


def test_an_image_that_the_patch_would_fill_is_named(tmp_path):
    save_all(tmp_path, noise(1, side=4))
    with pytest.raises(InputError, match=r"000\.png is 4x4 px, and a patch of 3 px in it reaches 16 px"):
        CertifiedGuard(tripwire(), TAKES, "patchcleanser", patch_size=3).scan(tmp_path)


class TwoHeads(Net):
    def __init__(self):
        super().__init__()
        self.other = nn.Linear(3, 3)

    def forward(self, pixels):
        logits = super().forward(pixels)
        return self.other(logits), logits


def test_the_manuals_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_all(tmp_path / "incoming", noise(4, side=32))
    scope = {"model": nn.Sequential(nn.AvgPool2d(2), Net()), "two_heads": nn.Sequential(nn.AvgPool2d(2), TwoHeads())}
    for page in "inputs", "own-model":
        exec(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)[-1], scope)
        scope["takes"] = replace(scope["takes"], output=None)
    assert len(scope["decided"]) == 4 and scope["defended"].input_patch_size(20, 20) == 12
    assert scope["labelled"].equals(scope["decided"].drop_columns("certified"))
