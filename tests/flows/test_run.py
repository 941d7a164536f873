"""`nighttrain run`, for the deployments beside the nightly."""

import contextlib
import json
import os

import psutil
import pytest
import torch

from nighttrain.cluster.providers.local import fork_server
from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from tests.support.commands import cluster_processes, ending, nighttrain, sets, started, wait_until
from tests.support.data import write_folders, write_shards
from tests.support.docs import unlike_the_manual

pytestmark = pytest.mark.usefixtures("served")


@pytest.mark.slow
def test_a_failed_validation_is_not_retried_and_its_stage_can_be_rerun_alone(tmp_path, project, inbox):
    from mlflow import MlflowClient

    settings = {
        "storage.uri": "../storage",
        "data.path": write_folders(Location(uri=str(tmp_path / "photos")), train=60, val=12),
        "train.epochs": 2,
        "train.batch_size": 8,
        "validation.fn": "theirs:raise_at_the_end",
        "tracking.mlflow": "sqlite:///../mlflow.db",
        "notify.webhook": inbox.url,
    }
    with started("train/async", settings, cwd=project) as process:
        status, record, screen = ending(process)
    train, validate = record.stages
    assert (status, train.status, validate.status, validate.failure.kind) == (1, "completed", "failed", "user code")
    assert 'in raise_at_the_end: raise ValueError("my metric is broken")' in screen
    assert f"--rerun {record.run_id[-8:]}" in screen
    assert [job.name for job in tmp_path.glob("storage/runs/*/attempts/1/jobs/validate*")] == ["validate-1-1"]
    assert [one["state"] for one in validate.details["checkpoints"]] == ["kept", "kept"]

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    [run] = client.search_runs([client.get_experiment_by_name("nighttrain").experiment_id])
    assert [(one.step, one.value) for one in client.get_metric_history(run.info.run_id, "val_accuracy")] == [(4, 0.04)]
    assert [one.step for one in client.get_metric_history(run.info.run_id, "train_loss")] == [4, 8]

    mended = settings | {"validation.fn": "theirs:score"}
    with started("train/async", mended, "--rerun", record.run_id[-8:], "--only", "validate", cwd=project) as process:
        status, again, screen = ending(process)
    assert (status, again.run_id, again.attempt, again.stage("train")) == (0, record.run_id, 2, train), screen
    assert [notice["event"] for _, notice in inbox.received] == ["failed", "recovered"]


@pytest.mark.slow
def test_new_shards_are_indexed_on_the_cluster_and_a_truncated_one_is_named(tmp_path, bucket):
    write_shards(bucket, {f"train-{number}.tar": 30 for number in range(4)}, side=32)
    whole = (last := bucket / "train-2.tar").read_bytes()
    last.write_bytes(whole[:5120])
    data = {"data.path": f"{bucket.uri}/train-{{0..3}}.tar", "data.endpoint": bucket.endpoint}
    settings = {**data, "storage.uri": tmp_path / "storage", "train.epochs": 2, "train.batch_size": 8}

    with started("train/async", settings, cwd=tmp_path) as process:
        status, record, screen = ending(process)
    failure = record.stage("train").failure
    assert (status, failure.kind, f"the shard {last} is truncated" in failure.message) == (1, "input", True), screen

    write_shards(bucket, {"train-1.tar": 27}, side=32)  # so that more is new than a check reads
    last.write_bytes(whole)
    with started("train/async", settings, "--rerun", record.run_id[-8:], cwd=tmp_path) as process:
        status, record, screen = ending(process)
    assert status == 0, screen
    assert (record.data["layout"], record.data["classes"]) == ("webdataset", ["0", "1", "2"])
    assert (sum(record.data["rows"].values()), record.data["held_out"]) == (117, True)


@pytest.mark.slow
@pytest.mark.extended
def test_sizing_predicts_a_size_that_it_has_not_measured_and_checks_it(tmp_path):
    with started("ingest/sizing", {"storage.uri": tmp_path}, cwd=tmp_path) as process:
        status, record, screen = ending(process)
    assert status == 0, screen
    # Nodes read at most 80 rows/s, and two trainers take 110 each. Three nodes do, unless the machine is busy.
    assert record.stages[0].details["data_nodes"] in (3, 4), screen
    assert record.stages[0].metric("sizing.prediction_error").value <= 0.15
    assert "is cheaper" in screen
    assert not unlike_the_manual(record.stages)


@pytest.mark.slow
@pytest.mark.extended
def test_ray_datas_own_demand_adds_data_nodes_which_leave_again(tmp_path, served):
    overrides = json.dumps({"storage.uri": str(tmp_path)})
    done = served.prefect("deployment", "run", "ingest/autoscaling", "--watch", "-p", f"overrides={overrides}")
    [run] = (tmp_path / "runs").iterdir()
    ingest = read_run(Location(uri=str(tmp_path)), run.name).stage("ingest")
    assert done.returncode == 0, ingest
    assert ingest.metric("cluster.initial_data_nodes").value == 0
    assert ingest.metric("cluster.peak_data_nodes").value >= 1
    assert ingest.details["data_task_nodes"].keys() == {"trainers", "data"}
    assert ingest.metric("cluster.data_node_seconds").value < ingest.metric("cluster.fixed_data_node_seconds").value
    assert {"data nodes come on demand", "idle data nodes leave"} <= {check.name for check in ingest.checks}
    assert not unlike_the_manual([ingest])


@pytest.mark.slow
@pytest.mark.extended
def test_compare_trains_three_ways_that_agree_and_a_checkpoint_can_be_scored_alone(tmp_path):
    photos = write_folders(Location(uri=str(tmp_path / "photos")), train=60, val=37)
    settings = {"storage.uri": tmp_path / "storage", "validation.workers": 2}
    training = {"data.path": photos, "train.epochs": 1, "train.batch_size": 4}
    done = nighttrain("run", "train/compare", "--json", *sets(settings | training), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    record = read_run(Location(uri=str(tmp_path / "storage")), json.loads(done.stdout)["run_id"])

    ways = {"inline": "sync", "map_batches": "async", "trainer": "async"}
    for name in ("checkpoint.blocked_s", "checkpoint.durable_s", "train.final_wait_s", "train.total_s"):
        assert all(
            record.stage("train").metric(name, mode=mode, validation=way).value > 0 for way, mode in ways.items()
        )
    best = {variant: its["best"] for variant, its in record.stage("validate").details["variants"].items()}
    assert [one["validation"]["rows"] for one in best.values()] == [37] * 3
    assert all(one["metrics"] == pytest.approx(best["sync-inline"]["metrics"], rel=1e-5) for one in best.values())
    assert best["async-trainer"]["validation"]["nodes"] == {"validators": 2}

    chosen = {"validation.checkpoint": best["sync-inline"]["uri"]}
    done = nighttrain("run", "validate/checkpoint", "--json", *sets(settings | chosen), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [alone] = json.loads(done.stdout)["stages"]
    assert alone["details"]["best"]["metrics"] == pytest.approx(best["sync-inline"]["metrics"], rel=1e-5)


@pytest.mark.slow
def test_the_nightly_passes_without_the_fork_server_as_on_a_machine_with_gpus(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    settings = {
        "storage.uri": tmp_path / "storage",
        "cluster.logical_gpus": True,
        "data.generated_rows": 256,
        "ingest.rows": 256,
        "ingest.repeats": 1,
        "train.epochs": 1,
        "p2p.sizes": "8",
        "p2p.signal_count": 20,
    }
    with started("nightly", settings, cwd=tmp_path, env=env) as process:
        wait_until(lambda: list(tmp_path.glob("storage/runs/*/attempts/1/stages/*")) or process.poll(), "a stage")
        commands = []
        for one in cluster_processes():
            with contextlib.suppress(psutil.Error):
                commands += one.cmdline()
        status, record, screen = ending(process)
    assert any(word.endswith("/raylet") for word in commands), screen
    assert fork_server.__name__ not in commands
    assert (status, [stage.status for stage in record.stages]) == (0, ["completed"] * 5), screen


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available() or not torch.version.cuda, reason="needs a CUDA that cannot start")
def test_cuda_is_started_before_the_first_stage_and_an_old_driver_is_named(tmp_path):
    answers = "*=index*) seq 0 1;; *=name*) echo 'Tesla T4, 470.57';; *) echo 470.57;;"
    (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$1" in {answers} esac\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0,1"}
    with started("p2p/signal", {"storage.uri": tmp_path / "storage"}, cwd=tmp_path, env=env) as process:
        _, record, screen = ending(process)
    assert (record.emulated, record.failure.kind, record.stages[0].status) == (False, "input", "skipped"), screen
    for part in ("driver 470.57 is too old", "or later", "(on train-0-", "cluster.logical_gpus=true"):
        assert part in record.failure.message
    assert not cluster_processes()
