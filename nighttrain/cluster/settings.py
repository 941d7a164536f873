from typing import Literal

from pydantic import field_validator

from nighttrain.cluster.files import InstanceType
from nighttrain.settings import Settings, local_path

SHIPPED_CLUSTERS = ("nightly", "fixed", "autoscaling", "gpu-only")


class ClusterSettings(Settings):
    provider: Literal["local"] = "local"
    """Where the cluster comes from. `local` rehearses the cluster file on this machine."""
    file: str = "nightly"
    """A cluster file, or the name of one that ships with nighttrain: nightly, fixed, autoscaling, gpu-only."""
    instance_types: dict[str, InstanceType] = {}
    """Resources of instance types that nighttrain does not know, such as {my.type: {cpus: 8, gpus: 1}}."""

    @field_validator("file")
    @classmethod
    def _shipped_or_absolute(cls, file: str) -> str:
        return file if file in SHIPPED_CLUSTERS else local_path(file)
