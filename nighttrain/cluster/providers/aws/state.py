"""What this machine holds for a cluster on EC2: its SSH key, the way to its head, and the launcher and tunnel."""

import os
import subprocess
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from nighttrain.cluster.providers.state import ClusterState
from nighttrain.errors import InfrastructureError


class SshAccess(BaseModel):
    """How to reach the head, which `status` has to know without the run's settings."""

    connect: str
    ssh_user: str
    ssh_proxy_command: str | None
    titles: dict[str, str]
    """What to call each of Ray's node types in a message."""
    address: str | None = None
    tunnel_port: int | None = None


class AwsCluster(ClusterState):
    @property
    def key_file(self) -> Path:
        return self.folder / "key"

    def new_key(self) -> str:
        """Returns its public half. EC2 gets no key pair, so there is none to leak."""
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "nighttrain", "-f", str(self.key_file)]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            raise InfrastructureError(f"ssh-keygen made no key for the cluster: {error}") from error
        return self.key_file.with_suffix(".pub").read_text().strip()

    def access(self) -> SshAccess:
        return SshAccess.model_validate_json((self.folder / "access.json").read_bytes())

    def save(self, access: SshAccess) -> None:
        self.write("access.json", access.model_dump_json())

    def supervise(self, process: str, command: list[str], mode: Literal["once", "restart"]) -> subprocess.Popen[bytes]:
        # The user's own values would point the launcher at their cluster, or give our nodes their token.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "TMPDIR": str(self.folder),  # the launcher leaves copies of its configuration there
            "PYTHONUNBUFFERED": "1",
            "RAY_AUTH_TOKEN_PATH": str(self.token_file),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_UP_enable_autoscaler_v2": "1",
        }
        return self.start(
            process, ["nighttrain.cluster.providers.aws.supervisor", str(os.getpid()), mode, *command], environment
        )
