"""What `plan` expects, and the time left during a run. The clocks are made up."""

from itertools import pairwise

import pytest
import torch

from orchestrator import context, estimating
from orchestrator.execution import ledger as ledgers
from orchestrator.execution.worker import Outcome
from tests.support import DATASET, MODEL, plan_of, sweep, write_spec
from workers.models import timing
from workers.models.options import Model


def estimate_of(folder, cores=1, **sections):
    return estimating.estimate(plan_of(write_spec(folder, **sections)), cores)


def test_the_time_follows_the_passes_and_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(estimating, "speed_of", lambda *_: estimating.Speed(1.0, 0, 0))
    one = estimate_of(tmp_path, seeds=[0, 1])
    assert one.stages["train"] == pytest.approx(2 * 3 * DATASET["train_size"] * MODEL["epochs"], rel=0.01)
    assert one.stages["score"] == pytest.approx(2 * 90 * 9, rel=0.01)
    assert estimate_of(tmp_path, 2, seeds=[0, 1]).seconds == pytest.approx(one.seconds / 2, rel=0.02)
    # One core for each training leaves its own length as the least.
    pinned = estimate_of(tmp_path, 1000, resources={"train": {"cpus": 1}})
    assert pinned.seconds > pinned.stages["train"]


def test_the_disk_space_is_within_a_factor_of_two_and_stored_work_is_free(tmp_path):
    sections = {
        "defenses": [{"name": ["fused", "mahalanobis"], "fpr": 0.2}],
        "repairs": [{"name": "fine_tune", "epochs": 1}],
    }
    expected = estimate_of(tmp_path, **sections).bytes - estimating.BYTES_PER_RUN_FOLDER
    sweep(tmp_path, **sections)
    assert 0.5 < expected / sum(each.stat().st_size for each in (tmp_path / "results/store/entries").iterdir()) < 2
    again = estimate_of(tmp_path, **sections)
    assert (again.bytes, again.stages) == (0, {})


def test_a_scoring_task_reports_after_each_trial(tmp_path, monkeypatch):
    shares = []
    monkeypatch.setattr(context.Context, "report", lambda self, share: shares.append((self.key, share)))
    sweep(tmp_path, resources={"score": {"batch_size": 15}})
    last = [key for key, _ in shares if key.endswith(".0.4")][-1]
    assert [share for key, share in shares if key == last] == [step / 8 for step in range(1, 9)]


def test_the_time_left_falls_while_a_task_says_nothing(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(ledgers.time, "monotonic", lambda: now[0])
    ledger = ledgers.Ledger(plan_of(write_spec(tmp_path)).graph)
    first, *_, last = (task for task in ledger.graph.tasks.values() if task.stage == "score")
    ledger.mark(first.key, "done", Outcome(seconds=10))
    ledger.start(last.key)
    seen = []
    for now[0] in (0, 10, 30, 100):
        seen.append(next(each for each in ledger.progress() if each.stage == "score"))
    assert all(a.seconds_left > b.seconds_left > 0 and a.share_done < b.share_done for a, b in pairwise(seen))


def test_a_program_that_cannot_be_trained_is_timed_too(tmp_path):
    torch.jit.script(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 10))).save(tmp_path / "m.pt")
    program = {"name": "torchscript", "weights": "m.pt", "trust_code": True, "epochs": 0, "image_size": 32}
    assert estimate_of(tmp_path, models=[program]).stages["score"] > 0


def test_a_large_network_is_judged_by_its_arithmetic_and_never_built(monkeypatch):
    monkeypatch.setattr(timing, "untrained", None)
    monkeypatch.setattr(timing, "_seconds_per_flop", lambda *_: timing.SHARE_IN_PRODUCTS)
    speed = timing.speed_of(Model(name="resnet18", precision="bfloat16"), 10, torch.device("cpu"))
    assert speed.seconds_per_pass == pytest.approx(2 * 1.81e9, rel=0.01)  # He et al. give 1.8e9 multiply-adds.
    assert (speed.weight_bytes, speed.feature_bytes) == (pytest.approx(4 * 11.2e6, rel=0.01), 4 * 512)
