"""What the processes of one local cluster share."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nighttrain.cluster.model import Layout
from nighttrain.cluster.processes import ProcessId
from nighttrain.cluster.providers.state import ClusterState

HEAD = "head"
# Ray makes Unix sockets 70 characters below its folder, and such a path may hold only 103.
LONGEST_TEMPORARY_ROOT = 12


class LocalConfig(BaseModel):
    layout: Layout
    owner: ProcessId
    expires_at: datetime
    gcs_port: int
    dashboard_port: int
    gpu_ids: list[str]
    ray_folder: Path
    python: str = sys.executable
    forks: bool = False
    """Its workers and jobs come from a fork server."""

    @property
    def fork_server_address(self) -> Path:
        return self.ray_folder / "forks"


class LocalCluster(ClusterState):
    @property
    def autoscaling_file(self) -> Path:
        # Finding this name in its HOME is what stops a Ray dashboard from probing cloud metadata addresses.
        return self.folder / "ray_bootstrap_config.yaml"

    def config(self) -> LocalConfig:
        return LocalConfig.model_validate_json((self.folder / "config.json").read_bytes())

    def new_ray_folder(self) -> Path:
        root = tempfile.gettempdir()
        return Path(root if len(root) <= LONGEST_TEMPORARY_ROOT else "/tmp") / f"nt-{self.id}"

    def start_node(self, node: str, node_type: str, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        identity = {"RAY_CLOUD_INSTANCE_ID": node, "RAY_NODE_TYPE_NAME": node_type}
        arguments = ["nighttrain.cluster.providers.local.node", self.id, node, node_type]
        return self.start(node, arguments, environment | identity, self.config().python)

    def destroy(self) -> None:
        self.stop()
        with contextlib.suppress(FileNotFoundError, ValidationError):  # the launch may have got only half way
            shutil.rmtree(self.config().ray_folder, ignore_errors=True)
        self.remove()
