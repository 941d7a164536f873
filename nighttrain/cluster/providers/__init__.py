"""Where a cluster comes from. A provider is one package here, and one line in PROVIDERS."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the small processes that providers start import this package too
    from nighttrain.cluster.jobs.api import JobsApi
    from nighttrain.cluster.lease import Lease
    from nighttrain.cluster.plan import ClusterPlan, ClusterRequest
    from nighttrain.cluster.settings import ClusterSettings

# By name, so that a run imports only its own provider's libraries.
PROVIDERS = {
    "local": "nighttrain.cluster.providers.local.provider:LOCAL",
    "attach": "nighttrain.cluster.providers.attach.provider:ATTACH",
    "aws": "nighttrain.cluster.providers.aws.provider:AWS",
    "kuberay": "nighttrain.cluster.providers.kuberay.provider:KUBERAY",
}
DEFAULT_PROVIDER = "local"


@dataclass(frozen=True)
class Provider:
    plan: Callable[[ClusterRequest], ClusterPlan]
    """Refuses whatever can be known to fail, and creates nothing."""
    launch: Callable[[Lease, ClusterPlan, float], JobsApi]
    """Returns once each group has its minimum of nodes, or fails after that many seconds."""
    connect: Callable[[Lease, float], JobsApi | None]
    """To a cluster that was launched earlier. None has it replaced."""
    terminate: Callable[[Lease], None]
    """Works on a cluster in any state, and raises an error that names whatever is left."""
    list_nodes: Callable[[Lease], list[str]]
    why_nodes_are_missing: Callable[[Lease], str] = lambda lease: ""
    """What a cloud has said about nodes that it refused."""
    observe: Callable[[Lease], dict[str, str]] = lambda lease: {}
    """What a cloud says of the running cluster, by name. A change is among an alert's causes."""
    lost_nodes: Callable[[Lease], list[str]] = lambda lease: []
    """A sentence for each node that has been evicted or killed so far, oldest first."""
    check_settings: Callable[[ClusterSettings], None] = lambda settings: None
    """Raises ValueError as the settings are read."""
    shared_hardware: Callable[[ClusterSettings], str | None] = lambda settings: None
    """What runs have to take turns on, in words. None if each gets its own."""
    rehearses: bool = False
    """Its nodes are processes in this very environment, which end by themselves once their owner has."""
    installs_ray: bool = False
    """It sets its nodes up itself, and so can give them the Ray or the Python that `code.packages` names."""


def provider_named(name: str) -> Provider:
    provider: Provider = pkgutil.resolve_name(PROVIDERS[name])
    return provider
