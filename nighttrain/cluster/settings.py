from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, field_validator, model_validator

from nighttrain.cluster.files import InstanceType
from nighttrain.cluster.providers import DEFAULT_PROVIDER, PROVIDERS, provider_named
from nighttrain.common.settings import ServerUrl, Settings, local_path

SHIPPED_CLUSTERS = ("nightly", "fixed", "autoscaling", "gpu-only")

if TYPE_CHECKING:
    ProviderName = str
else:
    ProviderName = Literal[tuple(PROVIDERS)]


class ClusterSettings(Settings):
    provider: ProviderName = DEFAULT_PROVIDER
    """local (rehearse the cluster file on this machine); attach (use a running cluster); or aws (launch one)."""
    file: str = "nightly"
    """A cluster file, or the name of one that ships with nighttrain: nightly, fixed, autoscaling, gpu-only."""
    instance_types: dict[str, InstanceType] = {}
    """Resources of instance types that nighttrain does not know, such as {my.type: {cpus: 8, gpus: 1}}."""
    address: ServerUrl | None = None
    """With attach: the URL of Ray's Jobs API. A token goes in RAY_AUTH_TOKEN, and other headers in RAY_JOB_HEADERS."""
    python: str = "python"
    """With attach: the interpreter that runs Ray on the head."""
    logical_gpus: bool = False
    """Asks for emulation: with local or attach, GPUs exist only as Ray resources, and the work runs on CPUs."""
    exclusive: bool = True
    """Runs on the same machine or attached cluster wait for each other, since they would spoil each other's figures."""
    rehearsal_data_nodes: int = Field(default=2, ge=1, le=16)
    """With local: the most nodes that a data group gets."""
    shared_folders: list[str] = []
    """Folders that this machine and every node mount at the same path, and that may hold storage or data."""

    @property
    def is_rehearsal(self) -> bool:
        return provider_named(self.provider).rehearses

    @field_validator("file")
    @classmethod
    def _shipped_or_absolute(cls, file: str) -> str:
        return file if file in SHIPPED_CLUSTERS else local_path(file)

    @field_validator("address", mode="before")
    @classmethod
    def _http_by_default(cls, address: object) -> object:
        return f"http://{address}" if isinstance(address, str) and "://" not in address else address

    @field_validator("shared_folders")
    @classmethod
    def _are_absolute(cls, folders: list[str]) -> list[str]:
        if not all(folder.startswith("/") for folder in folders):
            raise ValueError("must be absolute paths, since every node uses them")
        return folders

    @model_validator(mode="after")
    def _suits_the_provider(self) -> Self:
        provider_named(self.provider).check_settings(self)
        return self
