from pathlib import Path
from typing import Literal

from pydantic import field_validator

from nighttrain.settings import Settings, local_path

SHIPPED_CLUSTERS = ("nightly", "fixed", "autoscaling", "gpu-only")


class ClusterSettings(Settings):
    provider: Literal["local"] = "local"
    """Where the cluster comes from. `local` rehearses the cluster file on this machine."""
    file: str = "nightly"
    """A cluster file, or the name of one that ships with nighttrain: nightly, fixed, autoscaling, gpu-only."""

    @field_validator("file")
    @classmethod
    def _shipped_or_absolute(cls, file: str) -> str:
        return file if file in SHIPPED_CLUSTERS else local_path(file)


def shipped_or_own(file: str, shipped: Path) -> Path:
    return shipped / f"{file}.yaml" if file in SHIPPED_CLUSTERS else Path(file)
