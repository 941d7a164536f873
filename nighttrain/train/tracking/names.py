"""Refuses the names that a tracker would refuse, which would otherwise cost a whole run's metrics."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from nighttrain.errors import InputError
from nighttrain.train.tracking.relay import NO_TELEMETRY
from nighttrain.train.tracking.settings import TrackingSettings

LONGEST_PROJECT = {"wandb": 128, "mlflow": 256}
LONGEST_METRIC = 200  # MLflow takes 250, with what we put before it
DELETED = 3


def mlflow_key(metric: str) -> str:
    """MLflow takes few characters, and a name that is also a normal relative path."""
    parts = re.sub(r"[^\w\-. /]", "_", metric).split("/")
    return "/".join(part if part.strip(".") else "_" * max(1, len(part)) for part in parts)[:250]


def check_trackers(settings: TrackingSettings, metrics: list[str]) -> None:
    project = settings.project
    for tracker in settings.trackers:
        if not 0 < len(project.strip()) <= len(project) <= LONGEST_PROJECT[tracker]:
            raise InputError(f"tracking.project must have 1 to {LONGEST_PROJECT[tracker]} characters for {tracker}.")
    if settings.wandb and (refused := set(project) & set("/\\#?%:")):
        raise InputError(f"tracking.project: W&B takes no {' or '.join(sorted(refused))} in a project's name.")
    if not settings.mlflow:
        return
    if settings.mlflow.startswith("databricks") and not project.startswith("/"):
        raise InputError("tracking.project: on Databricks an experiment is a path, such as /Shared/nighttrain.")
    seen: dict[str, str] = {}
    for name in metrics:
        if len(name) > LONGEST_METRIC:
            raise InputError(f"MLflow takes no metric of over {LONGEST_METRIC} characters. Shorten {name:.40}…")
        if (other := seen.setdefault(mlflow_key(f"val_{name}"), name)) != name:
            raise InputError(f"MLflow would store the metrics {other} and {name} under one name. Rename one.")
    if _is_deleted(settings):
        raise InputError(f"tracking.project: the MLflow experiment {project} is deleted. Restore it, or use another.")


def _is_deleted(settings: TrackingSettings) -> bool:
    """Asked in another process, so that a tracker that is down or stuck still costs no more than a warning."""
    uri = str(settings.mlflow)
    if uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).exists():
        return False
    with suppress(subprocess.TimeoutExpired):
        asked = subprocess.run(
            [sys.executable, "-m", __name__],
            input=settings.model_dump_json().encode(),
            env=os.environ | NO_TELEMETRY | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"},
            capture_output=True,
            timeout=settings.timeout_s,
        )
        return asked.returncode == DELETED
    return False


if __name__ == "__main__":
    from mlflow import MlflowClient

    given = TrackingSettings.model_validate_json(sys.stdin.read())
    experiment = MlflowClient(given.mlflow).get_experiment_by_name(given.project)
    sys.exit(DELETED if experiment and experiment.lifecycle_stage == "deleted" else 0)
