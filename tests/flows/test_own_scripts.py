"""A nightly of the user's scripts alone, as a newcomer runs it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nighttrain.storage import Location
from tests.support.commands import cluster_processes, ending, is_loopback, started, watching_sockets
from tests.support.docs import unlike_the_manual

pytestmark = pytest.mark.slow

TWO_NODES = """
head_node: {instance_type: m5.xlarge}
worker_nodes:
  - {name: trainers, instance_type: g5.4xlarge, min_nodes: 2, max_nodes: 2}
  - {name: data, instance_type: r6i.4xlarge, min_nodes: 1, max_nodes: 1}
"""
SCORE = """
import json, os, sys
print("signing in with", os.environ["HUB"])
print(json.dumps({"score": SCORE, "workers": int(os.environ["WORLD_SIZE"]), "nodes": os.environ["GROUP_WORLD_SIZE"]}))
"""
SECRET = "open-sesame"


def test_the_examples_run_on_two_nodes_and_a_rerun_repeats_only_the_job_whose_code_changed(served, tmp_path):
    project = Path(shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "project"))
    (project / "cluster.yaml").write_text(TWO_NODES)
    (project / "score.py").write_text(SCORE.replace("SCORE", "1"))
    save = f"from prefect.blocks.system import Secret; Secret(value={SECRET!r}).save('hub')"
    subprocess.run([sys.executable, "-c", save], env=os.environ | served.env, check=True)
    settings = {
        "storage.uri": tmp_path / "storage",
        "cluster.file": "cluster.yaml",
        "stages": "[with-ray, with-torchrun, score]",
        "jobs.score": "{run: python score.py, launcher: torchrun}",
        "jobs.score.metrics": "{score: higher, workers: higher, nodes: higher}",
        "jobs.score.env.HUB": "'{{ prefect.blocks.secret.hub }}'",
        "alerts.limits": "[{metric: score.score, min: 10}, {metric: with-ray.loss, max: 0.3}]",
    }
    with (
        watching_sockets() as (listening, peers),
        started("nightly", settings, "--config=jobs.yaml", cwd=project) as run,
    ):
        status, record, screen = ending(run)
    assert (status, [stage.status for stage in record.stages]) == (3, ["completed"] * 3), screen
    assert [one for one in listening | peers if not is_loopback(one[0])] == []
    assert ([group["role"] for group in record.cluster["groups"]], record.data) == (["train"], {})
    for name in ("with-ray", "with-torchrun"):
        stage = record.stage(name)
        assert (stage.details["steps"], stage.details["ranks"], stage.details["checkpoints"]) == (100, 2, 2)
        assert stage.metric(f"{name}.loss").value < 0.3
        assert not unlike_the_manual([stage])
        assert 0 < stage.metric(f"{name}.data_wait_share").value < 1
        assert list(Path(stage.details["checkpoint_dir"]).rglob("*.pt"))
    assert [record.stage("score").metric(f"score.{name}").value for name in ("workers", "nodes")] == [2, 2]
    [alert] = record.verdict.alerts
    assert (alert.stage, alert.confirmation) == ("score", "confirmed")

    logs = "\n".join(
        log["message"] for log in served.post("/logs/filter", logs={"flow_run_id": {"any_": [record.run_id]}})
    )
    assert "[rank 1] signing in with ***" in logs
    stored = Location(uri=str(tmp_path / "storage")).files()
    assert not [file for file in stored if SECRET.encode() in file.read_bytes()]
    assert SECRET not in logs + screen
    [report] = [
        file.read_bytes().decode() for file in stored if file.name == "report.html" and record.run_id in file.uri
    ]
    assert "with-ray.steps_per_s" in report
    assert "Milliseconds of each step" in report

    (project / "score.py").write_text(SCORE.replace("SCORE", "100"))
    with started("nightly", settings, "--config=jobs.yaml", "--rerun", record.run_id, cwd=project) as run:
        status, again, screen = ending(run)
    assert (status, again.stage("score").metric("score.score").value) == (0, 100), screen
    assert again.stages[:2] == record.stages[:2]
    assert not cluster_processes()
