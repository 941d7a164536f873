import pytest

from nighttrain.errors import InputError
from nighttrain.train.tracking.names import check_trackers, mlflow_key
from nighttrain.train.tracking.settings import TrackingSettings

NOWHERE = "sqlite:///no-such.db"


@pytest.mark.parametrize(
    ("settings", "metrics", "message"),
    [
        ({"wandb": "offline", "project": "team/night"}, [], "W&B takes no /"),
        ({"wandb": "offline", "project": "x" * 129}, [], "1 to 128 characters"),
        ({"mlflow": NOWHERE, "project": " "}, [], "1 to 256 characters"),
        ({"mlflow": "databricks"}, [], "an experiment is a path"),
        ({"mlflow": NOWHERE}, ["m" * 201], "over 200 characters"),
        ({"mlflow": NOWHERE}, ["top@1", "top#1"], "top@1 and top#1 under one name"),
    ],
)
def test_a_name_that_the_tracker_would_refuse_is_refused(settings, metrics, message):
    with pytest.raises(InputError, match=message):
        check_trackers(TrackingSettings(**settings), metrics)


@pytest.mark.parametrize("name", ["val_a//b", "val_a/../b", "val_a/", "val_top@1", "val_é", "x" * 300])
def test_mlflow_takes_whatever_a_validation_function_calls_its_metric(name):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(mlflow_key(name), 1.0, 0, 0)
    assert mlflow_key("async/val_accuracy") == "async/val_accuracy"


@pytest.mark.slow
def test_a_deleted_experiment_is_refused_and_a_tracker_that_is_down_is_not(tmp_path):
    from mlflow import MlflowClient

    client = MlflowClient(uri := f"sqlite:///{tmp_path}/mlflow.db")
    client.delete_experiment(client.create_experiment("nighttrain"))
    with pytest.raises(InputError, match="experiment nighttrain is deleted"):
        check_trackers(TrackingSettings(mlflow=uri), [])
    check_trackers(TrackingSettings(mlflow="http://127.0.0.1:9"), [])
