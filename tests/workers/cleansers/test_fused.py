import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workers.cleansers.fused import FusedCleanser, positions


def evidence(odd=0, apart=12.0, cue="twin", lead=3.0, per_class=200, width=16, seed=0, has_twin=True):
    """Four classes. The first `odd` images lie `apart` from their class, and `lead` deviations higher by one cue."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(4 * per_class) // per_class

    def drawn(name):
        values = torch.randn(len(labels), 1, generator=generator)
        values[:odd] += lead * (name == cue)
        return values

    features = torch.randn(len(labels), width, generator=generator) + 8 * torch.eye(width)[labels]
    features[:odd, 9] += apart
    twin = drawn("twin")
    similarity = 1 - 0.01 * (twin / 2).exp() if has_twin else drawn("noise") / 10
    return {
        "plain": {"features": features[:, None], "label": labels[:, None].clone(), "margin": torch.zeros_like(twin)},
        "twin": {"margin": -twin, "similarity": similarity, "has_twin": torch.full(twin.shape, has_twin)},
        "jitter": {"margin": -drawn("jitter")},
    }, labels


@pytest.mark.parametrize("poison", [12, 100, 180])
@pytest.mark.parametrize("cue", ["twin", "jitter", "noise"])
def test_the_suspect_cluster_goes_whether_it_is_the_smaller_or_the_larger(poison, cue):
    removed = FusedCleanser().suspects(*evidence(poison, cue=cue, has_twin=cue != "noise")).removed
    assert removed[:poison].all()
    assert removed[poison:200].sum() <= 8 and not removed[200:].any()


def test_a_natural_subclass_stays():
    assert not FusedCleanser().suspects(*evidence(100, lead=0)).removed.any()


@given(st.integers(0, 999), st.sampled_from([25, 60, 300]), st.sampled_from([16, 200]))
def test_nothing_goes_from_a_clean_set_however_few_its_images_or_many_its_features(seed, per_class, width):
    assert not FusedCleanser().suspects(*evidence(per_class=per_class, width=width, seed=seed)).removed.any()


def test_two_triggers_of_one_class_both_go():
    found, labels = evidence(80)
    found["plain"]["features"][:30, 0, 9:11] += torch.tensor([-12.0, -12.0])
    assert FusedCleanser().suspects(found, labels).removed[:80].all()


def test_a_misfit_goes_only_from_a_class_with_poison():
    found, labels = evidence(50)
    kept = (~FusedCleanser().suspects(found, labels).removed).nonzero()[[0, -1], 0]
    found["plain"]["label"][kept] = 1
    assert FusedCleanser().suspects(found, labels).removed[kept].tolist() == [True, False]


def test_poison_that_is_not_removed_is_still_ranked_and_its_class_is_doubted():
    found = FusedCleanser(gap=1000).suspects(*evidence(30, lead=2.5))
    assert not found.removed.any() and list(found.doubts) == [0]
    assert found.score[:30].median() > found.score[30:].quantile(0.95)


@given(st.integers(0, 99))
def test_positions_are_those_on_lines_drawn_without_the_image(seed):
    points, members = torch.randn(30, 5, generator=torch.Generator().manual_seed(seed)).double(), torch.arange(30) < 8
    centred = points - points[~members].mean(0)
    lines = [centred[members & (torch.arange(30) != image)].mean(0) for image in range(30)]
    along = torch.stack([point @ line / line.norm() for point, line in zip(centred, lines, strict=True)])
    along -= along[~members].median()
    deviation = max(1.4826 * along[~members].abs().median(), centred[~members].norm(dim=1).median() / 5**0.5)
    torch.testing.assert_close(positions(points, members, ~members), along / deviation)
