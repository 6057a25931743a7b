from dataclasses import replace

import pytest
import torch

from workers.certified import CERTIFIERS, masks
from workers.certified.attack import PatchAttack
from workers.certified.metrics import CertificateViolatedError, outcomes
from workers.inference import Batch, gather, measure
from workers.models.small_field import Span
from workers.randomness import Draws

ATTACK = {"patch_size": 3, "attack_steps": 6, "attack_locations": 4}
OPTIONS = {"patchguard_pp": {"tau": 0.9}, "minority_reports": {"tau": 0.9, "masks": 4}, "patchcleanser": {"masks": 3}}
RECOVERY = {"derandomized_smoothing": {"band": 1}, "clipped_bagnet": {"slope": 0.5}}


@pytest.fixture
def model(toys):
    return toys.local(3)


@pytest.fixture
def images(toys, model):
    images = toys.images(3, 60)
    return replace(images, labels=model(model.resize(images.pixels())).argmax(1))


def attacked(certifier, model, images):
    return outcomes(certifier, gather(model, images, certifier.needs(), seed=0), images.labels)


@pytest.mark.parametrize("name", OPTIONS)
def test_the_attack_breaks_the_bare_model_and_the_defence_but_no_certified_image(name, model, images):
    certifier = CERTIFIERS[name](**ATTACK, **OPTIONS[name])
    model.passes = 0
    found = attacked(certifier, model, images)
    assert model.passes <= len(images) * certifier.passes_per_image()
    assert found["clean_accuracy"][found["certified_accuracy"]].all()
    assert (found["certified_accuracy"] & ~found["attacked_undefended_accuracy"]).any()
    assert (found["fooled_rate"] & found["clean_accuracy"]).any()
    assert not (found["fooled_rate"] & found["certified_accuracy"]).any()
    assert found["attacked_alert_rate"].any() == (name != "patchcleanser")


@pytest.mark.parametrize("name", OPTIONS)
def test_the_attack_exposes_masks_that_are_too_small(name, model, images, monkeypatch):
    monkeypatch.setattr(Span, "reach", lambda self, patch_size: 1)
    monkeypatch.setattr(masks, "mask_layout", lambda *_: (1, [0, 11]))
    with pytest.raises(CertificateViolatedError, match="certified images"):
        attacked(
            CERTIFIERS[name](**ATTACK, **OPTIONS[name] | ({} if name == "patchcleanser" else {"tau": 0.6})),
            model,
            images,
        )


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("trial", [0, 1])
def test_only_one_square_of_valid_pixels_changes(name, trial, model, images):
    batch = Batch(model, images.pixels(), images.labels, Draws(0, images.ids), {})
    with torch.no_grad():
        patched = CERTIFIERS[name](patch_size=3).adaptive_attack(2).patched(batch, trial)
    assert patched.min() >= 0 and patched.max() <= 1
    for changed in (patched != batch.pixels).any(1):
        places = changed.nonzero()
        assert (places.amax(0) - places.amin(0)).tolist() == [2, 2]
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("name", sorted(CERTIFIERS.keys() - OPTIONS.keys()))
def test_the_attack_fools_a_recovery_defence_but_on_no_certified_image(name, toys, images):
    model = toys.plain(0) if name == "interval_bounds" else toys.local(3)
    certifier = CERTIFIERS[name](**ATTACK | {"patch_size": 2}, **RECOVERY.get(name, {}))
    found = attacked(certifier, model, replace(images, labels=certifier.scan(model, images).label))
    assert found["clean_accuracy"].all() and found["certified_accuracy"].any() and found["fooled_rate"].any()
    assert not (found["fooled_rate"] & found["certified_accuracy"]).any()


def test_locations_are_a_prefix_and_ignore_the_batch(model, images):
    attack = PatchAttack(patch_size=3, steps=3)
    whole = measure(model, images, attack, range(3), seed=0)["label"]
    assert torch.equal(measure(model, images, attack, range(2), seed=0, batch_size=7)["label"], whole[:, :2])


def test_one_attack_serves_every_tau():
    low, high = (CERTIFIERS["minority_reports"](**ATTACK, tau=tau).needs() for tau in (0.1, 0.9))
    assert low == high


def test_locations_without_steps_are_refused():
    with pytest.raises(ValueError, match="go together"):
        CERTIFIERS["patchcleanser"](patch_size=3, attack_locations=2)
