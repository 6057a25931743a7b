"""No pass of a certified defence or of its attack exceeds the batch size, or what fits in memory."""

import pytest
import torch

from workers.certified import CERTIFIERS
from workers.inference import gather

OPTIONS = {"patchguard_pp": {}, "minority_reports": {"masks": 3}, "patchcleanser": {"masks": 3}}
OPTIONS |= {"patchguard": {}, "derandomized_smoothing": {}}
FULL = {
    "gpu": torch.OutOfMemoryError("CUDA out of memory"),
    "cpu": RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
}


def everything(name, model, images, batch_size=None):
    certifier = CERTIFIERS[name](patch_size=3, attack_steps=1, attack_locations=2, **OPTIONS[name])
    scanned = certifier.scan(model, images, batch_size=batch_size)
    return gather(model, images, certifier.needs(), 0, batch_size=batch_size), scanned.label, scanned.alert


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("batch_size", [1, 5])
def test_the_batch_size_is_obeyed(toys, name, batch_size):
    model, images, sizes = toys.local(3), toys.images(3, 6), []
    model.network.module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    found = everything(name, model, images, batch_size)
    assert max(sizes) == batch_size
    torch.testing.assert_close(found, everything(name, model, images))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize(("device", "room"), [("gpu", 1), ("cpu", 3)])
def test_passes_shrink_until_they_fit(toys, name, device, room):
    def run_out(_, inputs):
        if len(inputs[0]) > room:
            raise FULL[device]

    model, images = toys.local(3), toys.images(3, 6)
    model.network.module.register_forward_pre_hook(run_out)
    torch.testing.assert_close(everything(name, model, images), everything(name, toys.local(3), images))
