import random
import re

import numpy as np
import pytest
import torch

import patchsweep as ps
from tests.quick_attacks import STAMPING, quick_attack
from tests.quick_defenses import quick
from tests.support import store_in
from workers.audits import AUDITS
from workers.certified import CERTIFIERS
from workers.cleansers import CLEANSERS
from workers.defenses import DETECTORS
from workers.errors import InputError
from workers.models.build import build
from workers.repairs import REPAIRS

METHODS = [quick(kind, name) for kind in (DETECTORS, CLEANSERS, REPAIRS, AUDITS) for name in kind]


@pytest.mark.parametrize("component", [*map(quick_attack, STAMPING), *METHODS], ids=lambda each: type(each).__name__)
def test_every_built_in_holds_to_it(component):
    ps.check_contract(component)


@pytest.mark.parametrize("name", CERTIFIERS)
def test_every_certified_defence_holds_to_it(name):
    model = build(ps.Model(name="test_vit", pretrained=False, image_size=64, group_cols=1), 4, {})
    model = build(ps.Model(name="interval_cnn", image_size=8), 4, {}) if name == "interval_bounds" else model
    few = {
        option: value
        for option, value in {"masks": 2, "stride": 8, "band": 4}.items()
        if option in CERTIFIERS[name].model_fields
    }
    ps.check_contract(name, model=model, patch_size=4, **few)


@pytest.mark.parametrize("name", ["sample", "bagnet9", "test_vit"])
def test_the_data_set_and_networks_that_need_no_download_hold_to_it(name):
    ps.check_contract(name)


def attack(body):
    return "attacks", f"class Mine(Attack):\n    def stamp(self, pixels, trigger, draws, role):\n        {body}"


def detector(body):
    return "defenses", f"def mine(model, images):\n    {body}"


def network(body):
    return "models", f"def mine(num_classes):\n    {body}"


MISTAKES = [
    (attack("pixels[:, :, :2] = 255"), 5, "must return pixels"),
    (attack("return pixels[:, :, 1:]"), 5, "must return pixels of the shape"),
    (attack("return pixels / 255"), 5, "from 0 to 255"),
    (attack("return pixels + 9 * torch.rand_like(pixels)"), 5, "from `draws`"),
    (attack("return pixels + __import__('random').random() * 9"), 5, "from `draws`"),
    (attack("return pixels - pixels.mean(0) + 100"), 5, "others in the batch"),
    (attack("return pixels + self.strength"), 6, "AttributeError"),
    (("attacks", "class Mine(Attack):\n    pass"), 3, "must define stamp"),
    (("attacks", "class Mine(Attack):\n    rows: list[int] = [1]\n    def stamp(self): ..."), 3, "'rows' must be"),
    (("attacks", "class Mine(Attack)\n    pass"), 4, "SyntaxError"),
    (("attacks", "class Mine(Atack):\n    pass"), 4, "NameError"),
    (("defenses", "class Mine(Defense):\n    def probes(self): return {}"), 3, "of no kind"),
    (detector("return model(images)"), 3, "one score for each image"),
    (detector("return model(images).softmax(0)[:, 0]"), 3, "others in the batch"),
    (detector("return (sure := model(images).softmax(1).amax(1)) / sure.max()"), 3, "others in the batch"),
    (detector("return model(images + torch.randn_like(images)).amax(1)"), 3, "from `draws`"),
    (detector("next(model.parameters()).data += 1e-9; return images.sum((1, 2, 3))"), 3, "changes the model"),
    (detector("model.train(); return images.sum((1, 2, 3))"), 3, "training mode"),
    (detector("return model(images).amax(7)"), 5, "IndexError"),
    (network("return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 7))"), None, "7 outputs"),
    (network("return torch.nn.Linear(5, num_classes)"), None, "cannot take RGB images of 32x32"),
    (network("return torch.nn.Lineer(5, num_classes)"), 5, "AttributeError"),
]


@pytest.mark.parametrize(("mistake", "line", "words"), MISTAKES)
def test_a_mistake_gets_one_error_with_its_line_before_any_training(project, mistake, line, words):
    section, code = mistake
    with pytest.raises(InputError, match=re.escape(words)) as refused:
        project.sweep(**project.with_only(f'@register("mine")\n{code}\n', **{section: [{"name": "mine"}]}))
    assert re.findall(r"methods\.py:(\d+)", str(refused.value)) == [str(line or 3)]
    assert not store_in(project.folder).stored_keys()


@pytest.mark.parametrize(("name", "words"), [("badnets", "a built-in attack"), ("two words", "letters, digits")])
def test_a_name_that_cannot_be_had_is_refused(name, words):
    with pytest.raises(InputError, match=words):
        ps.register(name)(type("Mine", (ps.Attack,), {"stamp": lambda *_: None}))


def test_a_detector_cannot_take_a_certified_defences_name_nor_a_network_a_librarys():
    with pytest.raises(InputError, match="a built-in certified defence"):
        ps.register("patchcleanser")(lambda model, images: images)
    with pytest.raises(InputError, match="library model resnet18"):
        ps.register("resnet18")(lambda num_classes: None)


def test_a_probe_that_miscounts_or_shares_its_pixels_is_found():
    def detector_of(probe):
        methods = {
            "probes": lambda _: {"own": ps.Need(probe(), 2)},
            "score": lambda _, e, f: (e["own"]["margin"][:, 0], {}),
        }
        return type("Mine", (ps.ConformalDetector,), methods)

    class InPlace(ps.Probe):
        def view(self, batch, trial):
            return batch.pixels.mul_(0.5)

    class Dear(ps.Probe):
        def view(self, batch, trial):
            batch.model(batch.pixels)
            return batch.pixels

    for probe, words in (InPlace, "all trials share"), (Dear, "makes 4 passes"):
        with pytest.raises(ps.ContractError, match=rf"test_contract\.py:\d+: .*{words}"):
            ps.check_contract(detector_of(probe))


def test_a_function_is_a_guard_with_gradients_and_leaves_model_and_process_alone(tmp_path):
    @ps.register("grad_norm")
    def grad_norm(model, images, draws, reference, spread=0.1):
        noisy = images + spread * draws.uniform("noise", images[0].numel()).view_as(images) - reference.mean(0)
        norms = []
        for image in noisy.split(1):
            model.zero_grad()
            model(image).logsumexp(1).backward()
            norms.append(float(model.network[-1].weight.grad.norm()))
        return norms

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    images, takes = torch.rand(300, 3, 8, 8), ps.InputFormat(8, (0,), (1,))
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()
    ps.Guard.calibrate(model, images[:200], takes, grad_norm, fpr=0.1).save(tmp_path / "guard")
    guard = ps.Guard.load(tmp_path / "guard", model)
    assert sum(guard.scan(images[200:])["flagged"].to_pylist()) < 25
    assert all(guard.scan(images[200:].round())["flagged"].to_pylist())
    assert guard.describe()["passes_per_image"] == 2 and model[-1].weight.grad is None
    assert torch.equal(states[0], torch.get_rng_state()) and states[1:] == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
    )


def test_commands_take_a_plugin_and_a_guard_follows_its_code(project, command):
    run = project.sweep(attacks=["none"], defenses=None)
    assert command("export", run, "-o", "out", "--data")[0] == 2
    folder = command("export", run, "-o", "out", "--data", "--plugin", "methods.py")[1].strip()
    own = ["--weights", folder, "--plugin", "methods.py"]
    assert "rows" in command("list", "stripe", "--plugin", "methods.py")[1]
    assert command("calibrate", f"{folder}/test", *own, "--defense", "sureness", "--fpr", 0.2)[0] == 0
    assert command("clean", f"{folder}/train", *own)[0] == 0
    scan = ["scan", f"{folder}/test", "--guard", "guard.safetensors"]
    assert len(command(*scan, *own)[1].splitlines()) == 31
    status, _, said = command(*scan, "--weights", folder)
    assert status == 2 and "--plugin" in said
    project.edit("methods.py", "** power", "** power + 1")
    assert "another version of sureness" in command(*scan, *own)[2]
