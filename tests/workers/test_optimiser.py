import copy

import pytest
import torch
from torch import nn

from workers.models.kernels import ProductsInFloat32
from workers.optimiser import Optimiser, learning_rate
from workers.recipe import Recipe

LAYOUTS = (torch.contiguous_format, torch.channels_last)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_steps_equal_clipping_followed_by_plain_adamw(layout):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, (3, 2)), nn.Conv2d(4, 4, 2, groups=4), nn.Conv2d(4, 5, 1), nn.Linear(3, 2))
    plain[2].bias.requires_grad_(False)
    quick = copy.deepcopy(plain).to(memory_format=layout)
    ours = Optimiser(Recipe(weight_decay=0.3), quick)
    theirs = torch.optim.AdamW([{"params": [p], "weight_decay": 0.3 * (p.ndim > 1)} for p in plain.parameters()], 0.02)
    norms = []
    for scale in (100, 0.01, 5, 0.1, 1000):
        pixels = torch.randn(2, 3, 6, 5)
        ours.descend(scale * quick(pixels).square().mean(), 0.02)
        theirs.zero_grad()
        (scale * plain(pixels).square().mean()).backward()
        norms.append(nn.utils.clip_grad_norm_(plain.parameters(), 1))
        theirs.step()
        torch.testing.assert_close(quick.state_dict(), plain.state_dict())
    assert min(norms) < 1 < max(norms)


@pytest.mark.parametrize("layouts", [LAYOUTS, LAYOUTS[::-1]])
@pytest.mark.parametrize("kind", ["adamw", "sgd", "muon"])
def test_a_snapshot_resumes_in_the_other_layout(layouts, kind):
    torch.manual_seed(0)
    first, pixels = (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 2)).to(memory_format=layouts[0]),
        torch.randn(2, 2, 3, 5, 5),
    )
    stopped = Optimiser(Recipe(optimizer=kind), first)
    stopped.descend(first(pixels[0]).square().mean(), 0.1)
    second = copy.deepcopy(first).to(memory_format=layouts[1])
    resumed = Optimiser(Recipe(optimizer=kind), second)
    resumed.restore(stopped.snapshot())
    for network, optimiser in ((first, stopped), (second, resumed)):
        optimiser.descend(network(pixels[1]).square().mean(), 0.1)
    torch.testing.assert_close(second.state_dict(), first.state_dict(), atol=3e-3 if kind == "muon" else 1e-5, rtol=0)


def test_a_snapshot_numbers_matrices_before_vectors_as_stored_checkpoints_do():
    network = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4))
    optimiser = Optimiser(Recipe(), network)
    optimiser.descend(network(torch.ones(2)).sum(), 0.1)
    assert [optimiser.snapshot()[f"{index}/exp_avg"].shape for index in range(4)] == [(3, 2), (4, 3), (3,), (4,)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sgd_is_torchs_on_all_parameters(layout):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 2))
    quick = copy.deepcopy(plain).to(memory_format=layout)
    ours = Optimiser(Recipe(recipe="backdoorbench", weight_decay=0.1), quick)
    theirs = torch.optim.SGD(plain.parameters(), 0.01, momentum=0.9, weight_decay=0.1)
    for pixels in torch.randn(4, 2, 3, 5, 5):
        ours.descend(50 * quick(pixels).square().mean(), 0.01)
        theirs.zero_grad()
        (50 * plain(pixels).square().mean()).backward()
        theirs.step()
    torch.testing.assert_close(quick.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


def test_muon_takes_orthogonal_steps_on_hidden_filters_and_leaves_the_head_to_adamw():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(8, 6, 3), nn.Flatten(), nn.Tanh(), nn.Linear(6, 5)).to(memory_format=LAYOUTS[1])
    before = copy.deepcopy(network)
    Optimiser(Recipe(optimizer="muon", weight_decay=0), network).descend(
        network(torch.randn(64, 8, 3, 3)).square().mean(), 0.01
    )
    spectrum = torch.linalg.svdvals((network[0].weight - before[0].weight).flatten(1)) / (0.01 * 0.2 * 72**0.5)
    assert spectrum.min() > 0.5 and spectrum.max() < 1.3
    torch.testing.assert_close(
        (network[3].weight - before[3].weight).abs(), torch.full((5, 6), 0.01), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "schedule"),
    [
        ("backdoorbench", lambda each: torch.optim.lr_scheduler.CosineAnnealingLR(each, 100)),
        ("toolbox", lambda each: torch.optim.lr_scheduler.MultiStepLR(each, [50, 75])),
    ],
)
def test_each_epoch_of_a_tools_recipe_begins_at_that_tools_rate(name, schedule):
    recipe = Recipe(recipe=name)
    optimiser = torch.optim.SGD([torch.zeros(1)], recipe.lr)
    theirs = schedule(optimiser)
    for epoch in range(100):
        assert learning_rate(recipe, 391 * epoch, 39100) == pytest.approx(theirs.get_last_lr()[0], abs=1e-6)
        optimiser.step(), theirs.step()


def test_muon_takes_the_same_step_where_bfloat16_is_emulated():
    def stepped():
        weight = torch.zeros(16, 40)
        weight.grad = torch.randn(16, 40, generator=torch.Generator().manual_seed(0))
        torch.optim.Muon([weight], lr=1.0).step()
        return weight

    with ProductsInFloat32():
        quick = stepped()
    assert (quick - stepped()).norm() < 0.02 * quick.norm()
