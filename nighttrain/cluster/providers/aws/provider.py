"""Launches, finds and ends clusters on EC2."""

from contextlib import ExitStack

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.processes import marked_processes
from nighttrain.cluster.providers import Provider
from nighttrain.cluster.providers.aws import head, ray_logs
from nighttrain.cluster.providers.aws.ec2 import client, instances, running_head
from nighttrain.cluster.providers.aws.fabric import describe_fabric
from nighttrain.cluster.providers.aws.launch import Launch
from nighttrain.cluster.providers.aws.planning import plan_launch
from nighttrain.cluster.providers.aws.state import AwsCluster
from nighttrain.cluster.providers.aws.teardown import terminate_all
from nighttrain.cluster.providers.readiness import is_reachable

RECONNECT_S = 60.0
LIVE_TUNNEL_S = 5.0


def launch(lease: Lease, plan: ClusterPlan, timeout_s: float) -> JobsApi:
    return Launch(lease, plan, timeout_s).run()


def connect(lease: Lease, timeout_s: float) -> JobsApi | None:
    """None has the cluster replaced, so a lost tunnel is reopened first, and an EC2 that is silent is an error."""
    state = AwsCluster(lease.cluster_id)
    try:
        if state.access().tunnel_port is None:  # the launch got only half way
            return None
    except FileNotFoundError:
        return None
    api = head.jobs_api(state)
    # Without our tunnel, whoever has its port now would be sent the token.
    if marked_processes(state.marker("tunnel")) and is_reachable(api, min(timeout_s, LIVE_TUNNEL_S)):
        return api
    if (instance := running_head(client("ec2", lease.place["region"]), lease)) is None:
        return None
    api = head.open_tunnel(state, instance)
    return api if is_reachable(api, min(timeout_s, RECONNECT_S)) else None


def terminate(lease: Lease) -> None:
    state = AwsCluster(lease.cluster_id)
    with ExitStack() as afterwards:  # each step is taken, whichever fails
        afterwards.callback(state.remove)
        afterwards.callback(terminate_all, lease)
        state.stop()  # first, or the launcher could create a head behind our back


def list_nodes(lease: Lease) -> list[str]:
    found = instances(client("ec2", lease.place["region"]), lease)
    return [instance.id for instance in found if instance.state != "shutting-down"]


def why_nodes_are_missing(lease: Lease) -> str:
    """What EC2 has refused the autoscaler, for a stage that waited in vain for a group to grow. May be empty."""
    state = AwsCluster(lease.cluster_id)
    errors = ray_logs.worker_errors(head.output_of(state, ray_logs.SHOW_FAILURES))
    return " ".join(
        f"The autoscaler {error.to_exception(f'launch {state.access().titles.get(name, name)}')}"
        for name, error in errors.items()
    )


def observe(lease: Lease) -> dict[str, str]:
    running = instances(client("ec2", lease.place["region"]), lease, ["running"])
    facts: dict[str, str] = {}
    for name, title in AwsCluster(lease.cluster_id).access().titles.items():
        facts |= describe_fabric(title, [one for one in running if one.node_type == name and not one.is_head])
    return facts


AWS = Provider(plan_launch, launch, connect, terminate, list_nodes, why_nodes_are_missing, observe, installs_ray=True)
