from typing import Literal

from pydantic import Field, field_validator

from nighttrain.common.settings import Settings, local_path


class TrackingSettings(Settings):
    mlflow: str | None = None
    """An MLflow tracking URI, such as `http://mlflow:5000` or `sqlite:///mlflow.db`. It needs the `mlflow` extra."""
    wandb: Literal["online", "offline"] | None = None
    """Logs to Weights & Biases, either online or to its offline files. It needs the `wandb` extra."""
    project: str = "nighttrain"
    """The name of the MLflow experiment and of the W&B project."""
    timeout_s: float = Field(default=30, gt=0)
    """Seconds to wait for a tracker at the end of a run."""

    @field_validator("mlflow")
    @classmethod
    def _anchor_database(cls, uri: str | None) -> str | None:
        if uri and uri.startswith("sqlite:///"):
            return f"sqlite:///{local_path(uri.removeprefix('sqlite:///'))}"
        return uri

    @property
    def trackers(self) -> list[str]:
        return [name for name in ("mlflow", "wandb") if getattr(self, name)]
