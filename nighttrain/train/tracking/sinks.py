"""One tracker's process. It reads JSON lines: the run, then `step` and `metrics` any number of times, then `passed`."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nighttrain.train.tracking.names import mlflow_key
from nighttrain.train.tracking.settings import TrackingSettings

Message = dict[str, Any]


def to_mlflow(settings: TrackingSettings, opening: Message, messages: Iterator[Message]) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client = MlflowClient(settings.mlflow)
    experiment = client.get_experiment_by_name(settings.project)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(settings.project)
    # A rerun from the Prefect UI continues its MLflow run.
    earlier = client.search_runs([experiment_id], f"tags.nighttrain_run = '{opening['run_id']}'")
    tags = {"nighttrain_run": opening["run_id"]}
    run = earlier[0] if earlier else client.create_run(experiment_id, tags=tags, run_name=opening["name"])
    run_id = run.info.run_id
    if (server := urlsplit(settings.mlflow or "")).scheme in ("http", "https"):
        address = f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path.rstrip('/')}"
        Path(opening["folder"], "mlflow.url").write_text(f"{address}/#/experiments/{experiment_id}/runs/{run_id}")
    passed = False
    for message in messages:
        passed, now = message.get("passed", False), int(time.time() * 1000)
        metrics = {mlflow_key(name): value for name, value in message.get("metrics", {}).items()}
        client.log_batch(run_id, [Metric(name, value, now, message["step"]) for name, value in metrics.items()])
    client.set_terminated(run_id, "FINISHED" if passed else "FAILED")


def to_wandb(settings: TrackingSettings, opening: Message, messages: Iterator[Message]) -> None:
    import wandb

    run = wandb.init(
        project=settings.project,
        id=opening["run_id"],
        name=opening["name"],
        mode=settings.wandb,
        dir=opening["folder"],
        resume="allow" if settings.wandb == "online" else None,
        settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True),
    )
    if settings.wandb == "online" and run.url:
        Path(opening["folder"], "wandb.url").write_text(run.url)
    # W&B drops anything logged at an earlier `step=`, so late metrics need an axis of their own.
    run.define_metric("*", step_metric="train_step")
    passed = False
    for message in messages:
        passed = message.get("passed", False)
        if "metrics" in message:
            run.log({**message["metrics"], "train_step": message["step"]})
    run.finish(exit_code=0 if passed else 1)


if __name__ == "__main__":
    lines = map(json.loads, sys.stdin)
    first = next(lines)
    {"mlflow": to_mlflow, "wandb": to_wandb}[sys.argv[1]](TrackingSettings(**first["settings"]), first, lines)
