"""The whole nightly, once: as a deployment, through a real Prefect server, with its checkpoints on S3."""

import io
import json
from types import SimpleNamespace

import httpx
import pytest
import torch

from nighttrain.cluster.lease import our_leases
from nighttrain.results.attempts import read_run
from nighttrain.results.series import Series
from nighttrain.storage import Location
from tests.support.commands import cluster_processes, is_loopback, wait_until, watching_sockets
from tests.support.docs import unlike_the_manual

STAGES = ["ingest", "train", "validate", "sendrecv", "signal"]


@pytest.fixture(scope="module")
def night(served, new_bucket):
    storage = new_bucket() / "team a+b"
    overrides = {
        "storage.uri": storage.uri,
        "storage.endpoint": storage.endpoint,
        "ingest.rows": 700,
        "ingest.repeats": 2,
        "p2p.sizes": "8,64k",
        "p2p.signal_count": 100,
    }
    with watching_sockets() as (listening, peers):
        done = served.prefect(
            "deployment",
            "run",
            "nightly/full",
            "--watch",
            "--watch-interval",
            "2",
            "-p",
            f"overrides={json.dumps(overrides)}",
        )
    assert done.returncode == 0, done.stdout + done.stderr + served.output[-6000:]
    [folder] = (storage / "runs").children()
    return SimpleNamespace(record=read_run(storage, folder.name), storage=storage, listening=listening, peers=peers)


def test_every_stage_passes_its_checks(night):
    assert (night.record.name, night.record.status) == ("nightly/full", "completed")
    assert [stage.name for stage in night.record.stages] == STAGES
    for stage in night.record.stages:
        assert stage.status == "completed"
        assert stage.checks
        assert all(check.passed for check in stage.checks)
    assert night.record.emulated == (torch.cuda.device_count() < 3)
    assert night.record.data["path"] == "generated"
    assert not unlike_the_manual(night.record.stages)


def test_rows_are_counted_and_loaded_on_the_data_nodes(night):
    ingest = night.record.stage("ingest")
    assert ingest.metric("ingest.rows").samples == [700, 700]
    assert len(ingest.metric("ingest.rows_per_s").samples) == 2
    assert list(ingest.details["data_task_nodes"]) == ["data"]
    assert ingest.metric("ingest.object_store_peak_mb").value >= 0  # Ray's private API has not moved
    assert ingest.details["decoder"]


def test_the_stock_pipeline_is_a_series_of_its_own(night):
    ingest = night.record.stage("ingest")
    ours, stock = (Series.of("ingest", ingest.metric(f"ingest.{kind}rows_per_s")) for kind in ("", "reference_"))
    assert (ours.key, stock.key) == ("ingest.rows_per_s{loader=tuned}", "ingest.reference_rows_per_s{rows=88}")
    assert stock.raises_alerts
    assert stock.group != ours.group
    assert {check.name: check.detail for check in ingest.checks}["every row once, by reference"].startswith("88 rows")


def test_the_model_learns_and_is_validated_on_the_other_gpus(night):
    validate = night.record.stage("validate")
    assert validate.metric("validation.accuracy").value > 0.5  # of four classes
    assert [list(one["validation"]["nodes"]) for one in validate.details["checkpoints"]] == [["validators"]] * 3


def test_the_best_checkpoint_loads_from_s3_with_plain_torch(night):
    best = night.record.stage("validate").details["best"]
    content = (Location(uri=best["uri"], endpoint=night.storage.endpoint) / "state.pt").read_bytes()
    state = torch.load(io.BytesIO(content), weights_only=True)
    assert set(state) == {"model", "optimizer", "scheduler", "random", "position", "classes"}
    assert (state["position"]["step"], state["classes"]) == (best["step"], night.record.data["classes"])
    assert night.record.stage("train").metric("checkpoint.blocked_s", mode="async").value > 0


def test_both_p2p_benchmarks_cover_a_link_within_a_node_and_one_across(night):
    for name, metric in [("sendrecv", "sendrecv.latency_us"), ("signal", "signal.latency_us")]:
        gloo = [
            one for one in night.record.stage(name).metrics if one.name == metric and one.labels["transport"] == "gloo"
        ]
        assert {one.labels["link"] for one in gloo} == {"trainers-0/0:trainers-0/1", "trainers-0/0:validators-0/0"}


def test_every_socket_stays_on_loopback(night):
    programs = " ".join(program for _, program in night.listening)
    assert all(name in programs for name in ("gcs_server", "raylet", "RayTrainWo", "_Rank")), programs
    assert [pair for pair in night.listening | night.peers if not is_loopback(pair[0])] == []


def test_nothing_is_left(night, s3_client):
    assert cluster_processes() == []
    assert our_leases(night.storage) == []
    assert "Uploads" not in s3_client.list_multipart_uploads(Bucket=night.storage.bucket)


def test_the_prefect_ui_tells_the_story(night, served, s3_client):
    def completed_tasks():
        tasks = [task for task in served.of_run("task_runs", night.record.run_id) if task["state_type"] == "COMPLETED"]
        return len(tasks) == 12 and sorted(tasks, key=lambda task: task["start_time"])

    tasks = wait_until(completed_tasks, "Prefect to record the tasks", 60)
    assert [task["name"].rpartition("-")[0] for task in tasks] == [
        "check",
        "provision",
        *STAGES,
        "judge",
        "teardown",
        "record",
        "notify",
        "prune",
    ]
    names = {task["id"]: task["name"].rpartition("-")[0] for task in tasks}
    edges = {
        names[task["id"]]: {names[one["id"]] for inputs in task["task_inputs"].values() for one in inputs}
        for task in tasks
    }
    assert (edges["provision"], edges["ingest"], edges["validate"]) == (
        {"check"},
        {"provision"},
        {"provision", "train"},
    )
    assert edges["judge"] >= set(STAGES)
    assert "judge" in edges["teardown"]
    assert "teardown" in edges["record"]

    artifacts = {artifact["key"]: artifact for artifact in served.of_run("artifacts", night.record.run_id)}
    assert [row["stage"] for row in json.loads(artifacts["nightly-full-stages"]["data"])] == STAGES
    assert "nightly/full passed" in artifacts["nightly-full-summary"]["data"]
    latest = httpx.get(f"{served.ui}/reports/latest", auth=tuple(served.login.split(":")), timeout=60)
    stored = night.storage / f"runs/{night.record.run_id}/attempts/1/report.html"
    assert latest.content == stored.read_bytes()
    assert s3_client.head_object(Bucket=stored.bucket, Key=stored.key)["ContentType"] == "text/html; charset=utf-8"
    live = json.loads(artifacts["nightly-full-live-checkpoints"]["data"])
    assert [row["step"] for row in live] == [8, 16, 24]
    assert all(row["train_loss"] and row["val_accuracy"] for row in live)


def test_every_deployment_is_served_and_the_nightly_has_its_schedule(served):
    ours = {"tags": {"all_": ["nighttrain", f"project:{served.project.name}"]}}
    deployments = {one["name"]: one for one in served.post("/deployments/filter", deployments=ours)}
    assert set(deployments) == {
        "full",
        "fixed",
        "autoscaling",
        "gpu-only",
        "sizing",
        "async",
        "compare",
        "checkpoint",
        "sendrecv",
        "signal",
        "collectives",
        "health",
        "lm",
    }
    [nightly] = [schedule for one in deployments.values() for schedule in one["schedules"]]
    assert nightly["deployment_id"] == deployments["full"]["id"]
    assert (nightly["active"], nightly["schedule"]["cron"], nightly["schedule"]["timezone"]) == (
        True,
        "30 1 29 2 *",
        "Europe/Paris",
    )
