"""What a cluster file says, whatever its format: a shape, and the facts that a launch needs."""

from typing import Any, Literal

from nighttrain.cluster.model import ClusterShape, Head, NodeGroup

Format = Literal["anyscale", "anyscale-legacy", "ray-launcher", "kuberay"]


class FileHead(Head):
    node_config: dict[str, Any] = {}
    cpus_per_node: int | None = None
    gpus_per_node: int | None = None
    accelerator: str | None = None
    memory_bytes: int | None = None
    runs_work: bool = False
    """It is then the first of the groups too."""


class FileGroup(NodeGroup):
    spot: bool = False
    custom_resources: dict[str, float] = {}
    node_config: dict[str, Any] = {}
    """In the cloud's own terms: the launcher's `node_config`, Anyscale's advanced config, or KubeRay's group."""
    memory_bytes: int | None = None


class ClusterFile(ClusterShape):
    head: FileHead
    groups: list[FileGroup]  # type: ignore[assignment]
    format: Format
    cloud: str | None = None
    """`aws`, `gcp`, or another of the launcher's provider types. Never the name of an Anyscale cloud."""
    region: str | None = None
    zones: list[str] = []
    idle_timeout_s: float | None = None
    """How long a worker may idle before it is removed."""
    max_workers: int | None = None
    """The most worker nodes at once, over all groups."""
    namespace: str | None = None
    manifest: dict[str, Any] = {}
    """The `metadata` and `spec` of a RayCluster."""
    config_maps: dict[str, dict[str, Any]] = {}
    """Those beside the RayCluster, by name."""
    service_selectors: list[dict[str, Any]] = []
    """Of the Services beside the RayCluster."""
    ignored_keys: list[str] = []
    notes: list[str] = []
    """What the file's author might not expect of how it was read."""
    unresolved: dict[str, str] = {}
    """Keys that only a launch needs, and why their templates have no value. A launch must refuse these."""
