from typing import Literal

from pydantic import Field, field_validator

from nighttrain.common.settings import Settings, local_path


class TrackingSettings(Settings):
    mlflow: str | None = None
    """An MLflow tracking URI, such as http://mlflow:5000 or sqlite:///mlflow.db. Needs the `mlflow` extra."""
    wandb: Literal["online", "offline"] | None = None
    """Log to Weights & Biases, or to its offline files. Needs the `wandb` extra."""
    project: str = "nighttrain"
    """The MLflow experiment, and the W&B project."""
    timeout_s: float = Field(default=30, gt=0)
    """How long the run's end waits for a tracker."""

    @field_validator("mlflow")
    @classmethod
    def _anchor_database(cls, uri: str | None) -> str | None:
        is_database_file = uri is not None and uri.startswith("sqlite:///")
        return f"sqlite:///{local_path(uri.removeprefix('sqlite:///'))}" if uri and is_database_file else uri

    @property
    def trackers(self) -> list[str]:
        return [name for name in ("mlflow", "wandb") if getattr(self, name)]
