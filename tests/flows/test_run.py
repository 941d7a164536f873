"""`nighttrain run`, and how it ends."""

import json
import signal
import subprocess

import pytest

from nighttrain.cluster.lease import our_leases
from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from tests.support.commands import BIN, cluster_processes, nighttrain, sets, wait_until, write_project
from tests.support.data import write_folders

pytestmark = pytest.mark.usefixtures("served")


def start(name, folder):
    settings = sets({"storage.uri": folder, "cluster.file": "gpu-only"})
    command = [BIN / "nighttrain", "run", name, "--json", *settings]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def test_ctrl_c_tears_down_and_records(tmp_path):
    with start("p2p/signal", tmp_path) as process:
        wait_until(lambda: list(tmp_path.rglob("spec.json")), "the stage to start")
        assert len(json.loads(nighttrain("cluster", "list", "--json").stdout)[0]["nodes"]) == 2
        process.send_signal(signal.SIGINT)
        record = json.loads(process.communicate(timeout=120)[0])
    assert (process.returncode, record["status"], record["stages"][0]["status"]) == (130, "cancelled", "cancelled")
    assert read_run(Location(uri=str(tmp_path)), record["run_id"]).status == "cancelled"
    assert (cluster_processes(), our_leases()) == ([], [])


@pytest.mark.slow
def test_the_cluster_ends_by_itself_when_the_run_is_killed(tmp_path):
    with start("p2p/signal", tmp_path) as process:
        wait_until(lambda: list(tmp_path.rglob("spec.json")), "the stage to start")
        process.kill()
    wait_until(lambda: not cluster_processes(), "the cluster to end", 60)
    [run] = (tmp_path / "runs").iterdir()
    assert read_run(Location(uri=str(tmp_path)), run.name).status == "crashed"
    assert run.name in nighttrain("cluster", "reap").stdout
    assert our_leases(Location(uri=str(tmp_path))) == []


@pytest.mark.slow
def test_a_killed_trainer_is_retried_and_a_failed_validation_is_not(tmp_path, served):
    from mlflow import MlflowClient

    project = write_project(tmp_path / "project")
    (project / "triggers/trainer-at-6").write_text(f"{tmp_path / 'storage'}\n4")
    settings = {
        "storage.uri": "../storage",
        "data.path": write_folders(Location(uri=str(tmp_path / "photos")), train=60, val=12),
        "train.model": "theirs:Model",
        "train.epochs": 2,
        "train.batch_size": 8,
        "validation.fn": "theirs:raise_at_the_end",
        "tracking.mlflow": "sqlite:///../mlflow.db",
    }
    done = nighttrain("run", "train/async", "--json", *sets(settings), cwd=project)

    train, validate = json.loads(done.stdout)["stages"]
    assert (done.returncode, train["status"], validate["status"]) == (1, "completed", "failed"), done.stderr
    assert (train["details"]["job_id"], train["details"]["resumed_at_step"]) == ("train-1-2", 4)
    assert "Try 1 failed: rank 1 died, or its node did" in train["notes"]
    assert validate["failure"]["kind"] == "user code"
    assert "ValueError: my metric is broken (theirs.py, line" in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
    assert [job.name for job in tmp_path.glob("storage/runs/*/attempts/1/jobs/validate*")] == ["validate-1-1"]
    assert [one["state"] for one in validate["details"]["checkpoints"]] == ["kept", "kept"]
    assert cluster_processes() == []

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    [run] = client.search_runs([client.get_experiment_by_name("nighttrain").experiment_id])
    assert [(one.step, one.value) for one in client.get_metric_history(run.info.run_id, "val_accuracy")] == [(4, 0.04)]
    assert [one.step for one in client.get_metric_history(run.info.run_id, "train_loss")] == [4, 8]


@pytest.mark.slow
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


@pytest.mark.slow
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
