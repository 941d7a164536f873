"""The way to the head. Its Jobs API listens on its loopback only, so everything goes through SSH."""

import subprocess

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.loopback import LOOPBACK, free_ports
from nighttrain.cluster.providers.aws.ec2 import Instance
from nighttrain.cluster.providers.aws.node_setup import DASHBOARD_PORT, PYTHON
from nighttrain.cluster.providers.aws.state import AwsCluster, SshAccess
from nighttrain.errors import InfrastructureError

COMMAND_TIMEOUT_S = 20
_SSH_OPTIONS = {
    "BatchMode": "yes",
    "IdentitiesOnly": "yes",
    "StrictHostKeyChecking": "accept-new",
    "UserKnownHostsFile": "known_hosts",  # in the cluster's folder: addresses are reused from night to night
    "ConnectTimeout": "10",
    "ServerAliveInterval": "3",
    "ServerAliveCountMax": "3",
    "ExitOnForwardFailure": "yes",
    # Whatever the user's own SSH configuration says.
    "ControlPath": "none",
    "ForwardAgent": "no",
}


def open_tunnel(state: AwsCluster, head: Instance) -> JobsApi:
    """Replaces any earlier tunnel. One that drops comes back on the same port, so that a stage outlives the gap."""
    state.stop("tunnel")
    access = state.access()
    access.address, access.tunnel_port = head.addresses[access.connect], free_ports(1)[0]
    if access.address is None:
        raise InfrastructureError(
            f"the head {head.id} has no {access.connect} address to connect to. Change aws.connect, or the subnets."
        )
    state.save(access)
    forward = f"{LOOPBACK}:{access.tunnel_port}:{LOOPBACK}:{DASHBOARD_PORT}"
    state.supervise("tunnel", _ssh(state, access, "-N", "-L", forward), "restart")
    return jobs_api(state)


def jobs_api(state: AwsCluster) -> JobsApi:
    return state.api_at(state.access().tunnel_port, PYTHON)


def output_of(state: AwsCluster, command: str) -> str:
    """Empty if the head does not answer."""
    try:
        return subprocess.run(
            [*_ssh(state, state.access()), command],
            cwd=state.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=COMMAND_TIMEOUT_S,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _ssh(state: AwsCluster, access: SshAccess, *arguments: str) -> list[str]:
    options = _SSH_OPTIONS | ({"ProxyCommand": access.ssh_proxy_command} if access.ssh_proxy_command else {})
    flags = [word for name, value in options.items() for word in ("-o", f"{name}={value}")]
    return ["ssh", "-i", str(state.key_file), *flags, *arguments, f"{access.ssh_user}@{access.address}"]
