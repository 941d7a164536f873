from typing import Annotated

from pydantic import Field

from nighttrain.common.settings import Settings


class KubeRaySettings(Settings):
    """What is set here overrides the cluster file."""

    context: str | None = None
    """The kubeconfig context. The default is the current one. In a pod without a kubeconfig, its service account is
    used."""
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] | None = None
    """The namespace of the cluster. The default comes from the cluster file, or else from the context or the pod."""
    image: Annotated[str, Field(pattern=r"^\S+$")] | None = None
    """The image of the Ray container in every pod. The default comes from the cluster file."""
    queue: str | None = None
    """The Kueue LocalQueue that admits the cluster. The default is the file's `kueue.x-k8s.io/queue-name` label."""
    capacity_wait_s: float = Field(default=300, ge=0)
    """Seconds that a pod may stay unschedulable, unless Kubernetes is adding a node for it."""
