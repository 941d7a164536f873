"""What a running cluster looks like, before a job is sent to it."""

import ipaddress

import psutil

from nighttrain.cluster import machine
from nighttrain.cluster.jobs.api import AccessDenied, JobsApi
from nighttrain.cluster.layout import plan_layout
from nighttrain.cluster.model import ClusterShape, Layout
from nighttrain.cluster.plan import ClusterPlan, ClusterRequest
from nighttrain.cluster.providers.attach.access import headers
from nighttrain.cluster.providers.attach.groups import Node, find_groups, selector_of
from nighttrain.cluster.settings import SHIPPED_CLUSTERS
from nighttrain.errors import InfrastructureError, InputError, Unreachable


def plan_attached(request: ClusterRequest) -> ClusterPlan:
    settings, needs, address = request.settings, request.needs, str(request.settings.address)
    # A shipped file describes nobody's running cluster.
    file = None if settings.file in SHIPPED_CLUSTERS else request.read_file()
    nodes, is_here = live_nodes(address)
    shape, notes = find_groups(nodes, file)
    shape = shape.without_data_nodes() if settings.file == "gpu-only" else request.wanted_of(shape)
    if needs.data_nodes == "autoscaling" and not any(group.autoscales for group in shape.with_role("data")):
        raise InputError(
            f"No data group at {address} is known to autoscale. "
            "Set cluster.file to a file that says how far each group can grow."
        )
    layout = plan_layout(shape, needs, f"the cluster at {address}", file.idle_timeout_s if file else None)
    is_logical = settings.logical_gpus or (is_here and not machine.gpu_ids())
    if layout.emulated and not (is_logical or is_here or (file and not any(group.max_gpus for group in file.groups))):
        raise InputError(
            f"No GPU node is up at {address}. If its group scales from zero, give cluster.file. "
            "To train on CPUs, set cluster.logical_gpus=true."
        )
    return ClusterPlan(
        settings,
        with_cluster_labels(layout, shape, is_logical),
        file,
        packages=request.packages,
        place={"address": address, "python": settings.python},
        is_on_this_machine=is_here,
        notes=notes,
    )


def live_nodes(address: str) -> tuple[list[Node], bool]:
    """Also returns whether all of them are on this machine."""
    try:
        states = JobsApi(address, headers()).live_nodes()
    except AccessDenied as error:
        raise InputError(
            f"cluster.address: {error}. Give the cluster's token in RAY_AUTH_TOKEN, or headers in RAY_JOB_HEADERS. "
            "~/.ray/auth_token is sent only with RAY_AUTH_MODE=token."
        ) from None
    except InfrastructureError as error:
        raise Unreachable(f"cluster.address: {error}. Give the URL of Ray's dashboard, usually on port 8265.") from None
    ours = {one.address for interface in psutil.net_if_addrs().values() for one in interface}
    is_here = all(state["node_ip"] in ours or _is_loopback(state["node_ip"]) for state in states)
    return [Node.of(state) for state in states], is_here


def with_cluster_labels(layout: Layout, shape: ClusterShape, logical_gpus: bool) -> Layout:
    """The layout, with the cluster's own labels in place of those that we would give it."""
    own = {group.name: group for group in shape.groups}
    found = layout.model_copy(update={"groups": [own[group.name] for group in layout.groups]})
    found.emulated |= logical_gpus
    found.data_selector = selector_of(found.loading_groups, "Data tasks")
    found.validation_selector = selector_of([found.validation_group], "Validation") if found.validation_group else {}
    return found


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:  # a host name
        return address == "localhost"
