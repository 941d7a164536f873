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
    """Where the cluster comes from. `local` rehearses the cluster file on this machine, `attach` uses a cluster that is
    already running, `aws` launches one on EC2, and `kuberay` launches one on Kubernetes."""
    file: str = "nightly"
    """The path of a cluster file, or the name of a built-in one: `nightly`, `fixed`, `autoscaling` or `gpu-only`."""
    instance_types: dict[str, InstanceType] = {}
    """The resources of instance types that nighttrain does not know, such as `{my.type: {cpus: 8, gpus: 1}}`."""
    address: ServerUrl | None = None
    """The URL of the Ray dashboard to attach to. Put a token in `RAY_AUTH_TOKEN`, and headers in `RAY_JOB_HEADERS`."""
    python: str = "python"
    """The Python interpreter that runs Ray on the head of an attached or KubeRay cluster."""
    logical_gpus: bool = False
    """Emulates the GPUs of a local, attached or KubeRay cluster: Ray reserves them as resources, but the work runs on
    CPUs."""
    exclusive: bool = True
    """Makes runs on the same machine or attached cluster take turns, so that they do not disturb each other's
    figures."""
    rehearsal_data_nodes: int = Field(default=2, ge=1, le=16)
    """The largest number of nodes that a data group gets in a rehearsal."""
    shared_folders: list[str] = []
    """Folders that this machine and every node mount at the same path, so that they can hold storage or data."""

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
