import os
import shutil
import subprocess
import time

import polars as pl
import pytest
import yaml

from tests.cluster.lab import ADDRESSES, HOME, JOBS_URL, wait_for
from tests.plugins.conftest import Project
from tests.support import MODEL, ROOT, table


@pytest.fixture
def checkout(study):
    """A checkout with the study in its specs folder."""
    folder = HOME / "checkout"
    for part in ("orchestrator", "workers", "patchsweep", "specs"):
        shutil.copytree(ROOT / part, folder / part, dirs_exist_ok=True)
    for file in ("spec.yaml", "key.png"):
        shutil.copy(study.spec.parent / file, folder / "specs")
    return folder


def ray(checkout, *arguments):
    return subprocess.run(
        ["ray", *map(str, arguments)], cwd=checkout, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_quick_submit_outlives_its_terminal_and_gives_the_local_tables(study):
    terminal = study.submit()
    job = terminal.stdout.readline().strip()
    terminal.kill()
    output = study.finish(study.start("attach", job, env=os.environ | {"RAY_ADDRESS": JOBS_URL}))
    assert "0 failed" in output
    study.assert_undisturbed()
    assert {"a", "b"} <= set(study.table("tasks")["node"])
    counted = study.finish(
        study.start("query", f"{study.results}/tiny", "SELECT count(*) FROM models", "--format", "csv")
    )
    assert counted.split()[-1] == "2"
    assert "finished" in study.finish(study.start("status", f"{study.results}/tiny"))
    assert (study.store.results / "tiny/report.html").exists()


def test_quick_a_plugin_reaches_nodes_that_lack_its_files(study):
    (project := Project(HOME / "own")).write("level.txt", "200")
    project.write("shapes.py", "def level(): return int(open(__file__[:-9] + 'level.txt').read())")
    project.edit("methods.py", "import BRIGHTNESS", "import level")
    project.edit("methods.py", "= BRIGHTNESS", "= level()")
    local = project.sweep(resources={"train": {"cpus": 1}})
    study.finish(study.submit(spec=project.folder / "spec.yaml"))
    assert study.table("detection").equals(table(local, "detection"))
    assert {"a", "b"} & set(study.table("tasks").filter(stage="train")["node"])


def test_quick_a_wrong_token_is_refused(study):
    wrong = study.start("stop", "any", "--address", JOBS_URL, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    output = study.finish(wrong, 2)
    assert "token" in output.lower() and "Traceback" not in output


def test_a_job_takes_the_name_and_settings_given_on_the_command_line(study):
    study.finish(study.submit("--name", "varied", "--set", "seeds=[7]"))
    assert set(study.table("models", "varied")["seed"]) == {7}


def test_results_on_one_nodes_disk_are_refused_before_any_work(study, lab):
    assert "cannot use the results folder" in study.finish(study.submit(results="/mnt/results"), 2)
    lab.head.shell("test ! -e /mnt/results/store/entries")


def test_more_gpus_than_any_node_has_are_refused(study):
    assert "no node can give that" in study.finish(
        study.submit(spec=study.variant(resources={"train": {"gpus": 9}})), 2
    )


def test_a_stopped_job_resumes(study):
    following = study.submit()
    job = following.stdout.readline().strip()
    wait_for(study.store.checkpoints.children)
    study.finish(study.start("stop", job, "--address", JOBS_URL))
    assert "was stopped" in study.finish(following, 130)
    study.finish(study.submit())
    study.assert_undisturbed()


def test_ray_job_submit(study, checkout):
    command = ["job", "submit", "--address", JOBS_URL, "--working-dir", ".", "--"]
    command += ["python", "-m", "orchestrator", "run", "specs/spec.yaml"]
    refused = ray(checkout, *command)
    assert refused.returncode and "temporary folder" in refused.stdout
    done = ray(checkout, *command, "--results", study.results)
    assert done.returncode == 0, done.stdout
    study.assert_undisturbed()


def test_ray_submit_with_the_cluster_file(study, checkout, lab):
    file = checkout / "specs/cluster/cluster.yaml"
    cluster = yaml.safe_load(file.read_text())
    cluster["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": []}
    cluster["auth"] = {"ssh_user": "root", "ssh_private_key": str(lab.open_ssh())}
    # The lab's Ray is already up, and the stock commands would stop it.
    cluster |= {f"{step}_commands": ["true"] for step in ("setup", "head_start_ray", "worker_start_ray")}
    file.write_text(yaml.safe_dump(cluster))
    script = ["specs/cluster/run_spec.py", "specs/spec.yaml", "--", "--results", study.results]
    for command in (["up", "--yes", "--no-config-cache", "--disable-usage-stats", file], ["submit", file, *script]):
        done = ray(checkout, *command)
        assert done.returncode == 0, done.stdout
    study.assert_undisturbed()


def test_two_drivers_and_gc_share_a_store(study):
    drivers = [study.submit(), study.submit(spec=study.variant(name="twin"))]
    wait_for(study.store.stored_keys)
    collections = 0
    while any(driver.poll() is None for driver in drivers):
        collections += "Removed" in study.finish(study.start("gc", "--results", study.results), 0, 2)
        time.sleep(5)
    assert collections
    for driver, run in zip(drivers, ("tiny", "twin"), strict=True):
        study.finish(driver)
        study.assert_undisturbed(run)
        assert set(study.table("tasks", run)["key"]) <= study.store.stored_keys()


def test_tune_on_the_cluster(study, checkout):
    sections = {"attacks": None, "defenses": None, "seeds": [0], "tune": {"metric": "clean_accuracy", "rungs": 2}}
    shutil.copy(study.variant(models=[MODEL | {"epochs": 6, "lr": [1e-9, 2e-3]}], **sections), checkout)
    command = ["python", "-m", "orchestrator", "tune", "variant.yaml", "--results", study.results]
    done = ray(checkout, "job", "submit", "--address", JOBS_URL, "--working-dir", ".", "--", *command)
    assert done.returncode == 0, done.stdout
    assert study.table("trials", "tiny-tune").filter("winner")["model_lr"].to_list() == [2e-3]


def test_eight_logical_gpus_are_filled_and_never_oversubscribed(study, lab):
    lab.replace_nodes("ab", cpus=5, gpus=4)
    try:
        sections = {
            "seeds": list(range(9)),
            "attacks": None,
            "defenses": None,
            "models": [MODEL | {"epochs": 60}],
        }
        study.finish(
            study.submit(spec=study.variant(resources={"train": {"gpus": 1}, "score": {"gpus": 0.5}}, **sections))
        )
    finally:
        lab.replace_nodes("ab")
    tasks = study.table("tasks").with_columns(
        start=pl.col("started").dt.epoch("ms"),
        end=pl.col("started").dt.epoch("ms") + pl.col("seconds") * 1000 - 1,
        share=pl.when(stage="train").then(1.0).otherwise(0.5),
    )
    assert tasks["gpu"].is_not_null().equals(tasks["stage"].is_in(["train", "score"]))
    on_gpus = tasks.drop_nulls("gpu")
    moments = [on_gpus.filter(pl.col("start") <= moment, pl.col("end") > moment) for moment in on_gpus["start"]]
    assert max(running.group_by("node", "gpu").agg(pl.sum("share"))["share"].max() or 0 for running in moments) == 1
    assert max(running["share"].sum() for running in moments) == 8
