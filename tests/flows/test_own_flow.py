"""Our tasks in a user's flow, run as a plain script."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from tests.support.commands import cluster_processes, nighttrain

FAILING = """
from prefect import flow, task
from nighttrain.flows import open_run
from nighttrain.tasks import provision, signal
from tests.support.commands import cluster_processes
import httpx

@task
def mine(address, headers):
    assert httpx.get(f"{address}/api/version", headers=headers).is_success
    raise ValueError("my task is broken")

@flow
def lose_the_cluster():
    overrides = {"cluster.file": "gpu-only", "p2p.signal_count": 20}
    try:
        with open_run("Team nights", overrides, stages=["signal"]) as run:
            cluster = provision(run)
            first = cluster.address
            for process in cluster_processes():
                process.kill()
            signal(cluster)
            assert cluster.address != first
            mine(cluster.address, cluster.headers)
    finally:
        print("afterwards:", signal(cluster, return_state=True).message)

lose_the_cluster()
"""

UNJUDGED = """
from unittest.mock import patch
from prefect import flow
from nighttrain.flows import open_run

@flow
def unjudged():
    with patch("nighttrain.results.alerts.judge", side_effect=KeyError("a bug")), open_run("unjudged"):
        pass

unjudged()
"""


def run_script(served, folder, text):
    (folder / "nighttrain.yaml").write_text("storage: {uri: storage}\ndata: {generated_rows: 128}")
    (folder / "script.py").write_text(text)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=os.environ | served.env, capture_output=True, text=True
    )
    assert cluster_processes() == []
    runs = list(folder.glob("storage/runs/*"))
    assert len(runs) == 1, done.stderr
    return done, read_run(Location(uri=str(folder / "storage")), runs[0].name)


def test_the_example_trains_validates_and_gets_a_history_of_its_own(served, tmp_path):
    done, record = run_script(served, tmp_path, (Path(__file__).parents[2] / "examples/weekly.py").read_text())
    assert (done.returncode, record.name, record.status) == (0, "team/weekly", "completed"), done.stderr
    assert [(stage.name, stage.status) for stage in record.stages] == [
        ("train", "completed"),
        ("validate", "completed"),
    ]
    assert f": {record.stage('validate').summary}" in done.stderr
    listed = nighttrain("history", "team/weekly", "--json", cwd=tmp_path)
    assert [one["run_id"] for one in json.loads(listed.stdout)] == [record.run_id], listed.stderr


@pytest.mark.slow
def test_a_lost_cluster_is_replaced_and_a_task_that_raises_still_ends_it(served, tmp_path):
    done, record = run_script(served, tmp_path, FAILING)
    assert (done.returncode, record.status, record.stage("signal").status) == (1, "failed", "completed"), done.stderr
    assert (record.failure.kind, "my task is broken" in record.failure.message) == ("user code", True)
    assert "inside its `with open_run(…)` block" in done.stdout


def test_a_run_that_could_not_be_judged_does_not_pass(served, tmp_path):
    done, record = run_script(served, tmp_path, UNJUDGED)
    assert (done.returncode, record.status, record.failure.message[:6]) == (1, "failed", "judge:"), done.stderr
