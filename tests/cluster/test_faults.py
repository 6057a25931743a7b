"""Twenty seeded faults. Each must end, after at most one rerun, in the tables of an undisturbed run."""

import random
import time

import polars as pl
import pytest

from tests.cluster.lab import DISK, shell, wait_for

TRAINING_PASSES = 25 * 120


def after_some_tasks(study, luck, job):
    count = luck.randint(1, 25)
    try:
        wait_for(lambda: job.poll() is not None or len(study.store.stored_keys()) >= count)
        assert job.poll() is None, "the job ended before its fault"
    except AssertionError:
        job.kill()
        print(job.communicate()[0])
        raise


def kill_a_worker(lab, study, luck, job):
    after_some_tasks(study, luck, job)
    titles = ("ray::train", "ray::score")
    luck.choice(wait_for(lambda: [p for node in lab.nodes.values() for p in node.processes(*titles)])).kill()


def frozen_past_a_checkpoint(lab, study):
    """The nodes that are training, with their workers paused, once every one of them has a checkpoint."""
    workers = {name: found[0] for name, node in lab.nodes.items() if (found := node.processes("ray::train"))}
    for worker in workers.values():
        worker.suspend()
    saved = {info.base_name.removesuffix(".safetensors") for info in study.store.checkpoints.children()}
    if len({key for key in saved - study.store.stored_keys() if key.startswith("train")}) == len(workers):
        return workers
    for worker in workers.values():
        worker.resume()
    return {}


def lose_a_node_in_training(lab, study, luck, job):
    workers = wait_for(lambda: frozen_past_a_checkpoint(lab, study))
    name = luck.choice(sorted(workers))
    for spared in workers.keys() - {name}:
        workers[spared].resume()
    lab.nodes.pop(name).power_off()
    study.finish(job)
    resumed = study.table("tasks").filter(pl.col("stage") == "train", pl.col("attempts") > 1)
    assert 0 < resumed["forward_images"].item() < TRAINING_PASSES
    lab.replace_nodes(name)


def kill_the_driver(lab, study, luck, job):
    after_some_tasks(study, luck, job)
    max(lab.head.processes("orchestrator run"), key=lambda process: process.memory_info().rss).kill()


def cut_off_the_store(lab, study, luck, job):
    after_some_tasks(study, luck, job)
    shell(f"ip link set {lab.s3.link} down")
    time.sleep(luck.uniform(5, 45))
    shell(f"ip link set {lab.s3.link} up")


def fill_a_disk(lab, study, luck, job):
    after_some_tasks(study, luck, job)
    host = luck.choice([lab.head, *lab.nodes.values()])
    host.shell(f"cat /dev/zero > {DISK}/filler 2>/dev/null || true")
    study.finish(job, 0, 1)
    host.shell(f"rm {DISK}/filler")


FAULTS = (kill_a_worker, lose_a_node_in_training, kill_the_driver, cut_off_the_store, fill_a_disk)


@pytest.mark.parametrize(
    ("seed", "fault"),
    [
        pytest.param(seed, FAULTS[seed % 5], id=f"{seed}-{FAULTS[seed % 5].__name__}{'' if seed else '-quick'}")
        for seed in range(20)
    ],
)
def test_fault(lab, study, seed, fault):
    job = study.submit()
    assert job.stdout.readline().startswith("patchsweep-")
    fault(lab, study, random.Random(seed), job)
    output = study.finish(job, 0, 1) if job.returncode is None else ""
    assert "Traceback" not in output
    if job.returncode:
        finished = study.store.stored_keys()
        study.finish(study.submit())
        assert not finished & set(study.table("tasks").filter(status="done")["key"])
    study.assert_undisturbed()
    print(f"reruns: {job.returncode}, retried tasks: {(study.table('tasks')['attempts'] > 1).sum()}")
