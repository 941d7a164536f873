import json
import socket
import threading

import pytest

from nighttrain.progress import Progress
from nighttrain.train.tracking.relay import Trackers
from nighttrain.train.tracking.settings import TrackingSettings

# Step 8's validation arrives after step 16's training metrics, and is announced twice.
ANNOUNCED = [(8, {"train_loss": 2}), (16, {"train_loss": 1}), *[(8, {"train_loss": 2, "val_accuracy": 0.5})] * 2]


def track(folder, **settings):
    trackers = Trackers(TrackingSettings(**settings), "run1", "a run", folder)
    for step, metrics in ANNOUNCED:
        trackers.log(Progress(step=step, metrics=metrics))
    return trackers.close(passed=True)


@pytest.mark.slow
def test_mlflow_gets_late_metrics_at_their_own_step(tmp_path):
    from mlflow import MlflowClient

    assert track(tmp_path, mlflow=f"sqlite:///{tmp_path}/mlflow.db", timeout_s=300) == []
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    [run] = client.search_runs([client.get_experiment_by_name("nighttrain").experiment_id])
    history = {
        name: [(one.step, one.value) for one in client.get_metric_history(run.info.run_id, name)]
        for name in run.data.metrics
    }
    assert (history, run.info.status) == ({"train_loss": [(8, 2), (16, 1)], "val_accuracy": [(8, 0.5)]}, "FINISHED")


@pytest.mark.slow
@pytest.mark.extended
def test_the_link_to_an_mlflow_server_names_the_run_and_holds_no_login(tmp_path, monkeypatch):
    from mlflow import MlflowClient, server
    from werkzeug.serving import make_server

    monkeypatch.setenv(server.BACKEND_STORE_URI_ENV_VAR, f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv(server.ARTIFACT_ROOT_ENV_VAR, str(tmp_path))
    web = make_server("127.0.0.1", 0, server.app)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    address = f"127.0.0.1:{web.port}"
    try:
        assert track(tmp_path, mlflow=f"http://me:password@{address}/", timeout_s=300) == []
        [run] = MlflowClient(f"http://{address}").search_runs(["1"])
    finally:
        web.shutdown()
    links = Trackers(TrackingSettings(mlflow=address, wandb="offline"), "run1", "a retry", tmp_path).links()
    assert links == {"MLflow": f"http://{address}/#/experiments/1/runs/{run.info.run_id}"}


@pytest.mark.slow
def test_wandb_gets_late_metrics_at_their_own_step(tmp_path):
    from wandb.proto.wandb_internal_pb2 import Record

    assert track(tmp_path, wandb="offline", timeout_s=300) == []
    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    log, records = file.read_bytes()[7:], []
    while log:  # a header of checksum, length and type before each record
        length = int.from_bytes(log[4:6], "little")
        records.append(Record.FromString(log[7 : 7 + length]))
        log = log[7 + length :]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item} for one in records
    ]
    logged = [(row["train_step"], row.get("train_loss"), row.get("val_accuracy")) for row in rows if row]
    assert logged == [(8, 2, None), (16, 1, None), (8, None, 0.5)]
    assert ("*", "train_step") in [(one.metric.glob_name, one.metric.step_metric) for one in records]


def test_a_tracker_that_never_answers_costs_a_warning(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        [warning] = track(tmp_path, mlflow=f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_s=1)
    assert warning.startswith("mlflow did not get all metrics")
