"""What the processes of one local cluster share: a private folder, and a marker that they all carry."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nighttrain.cluster.model import Layout
from nighttrain.home import home
from nighttrain.processes import MARKER, ProcessId, kill_marked

HEAD = "head"
# Ray makes Unix sockets 70 characters below its folder, and such a path may hold only 103.
LONGEST_TEMPORARY_ROOT = 12


class Blueprint(BaseModel):
    layout: Layout
    owner: ProcessId
    expires_at: datetime
    gcs_port: int
    dashboard_port: int
    gpu_ids: list[str]
    ray_folder: Path
    forks: bool = False
    """Its workers and jobs come from a fork server."""

    @property
    def fork_server_address(self) -> Path:
        return self.ray_folder / "forks"


@dataclass(frozen=True)
class LocalCluster:
    id: str

    @property
    def folder(self) -> Path:
        return home() / "clusters" / self.id

    @property
    def token_file(self) -> Path:
        return self.folder / "token"

    @property
    def autoscaling_file(self) -> Path:
        # Finding this name in its HOME is what stops a Ray dashboard from probing cloud metadata addresses.
        return self.folder / "ray_bootstrap_config.yaml"

    def log_file(self, node: str) -> Path:
        return self.folder / f"{node}.log"

    def marker(self, node: str | None = None) -> str:
        return f"{self.id}/{node}/" if node else f"{self.id}/"

    def create(self, blueprint: Blueprint) -> None:
        self.folder.mkdir(mode=0o700, parents=True)
        (self.folder / "blueprint.json").write_text(blueprint.model_dump_json())
        blueprint.ray_folder.mkdir(mode=0o700)

    def blueprint(self) -> Blueprint:
        return Blueprint.model_validate_json((self.folder / "blueprint.json").read_bytes())

    def new_ray_folder(self) -> Path:
        root = tempfile.gettempdir()
        return Path(root if len(root) <= LONGEST_TEMPORARY_ROOT else "/tmp") / f"nt-{self.id}"

    def start_node(self, node: str, node_type: str, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        identity = {MARKER: self.marker(node), "RAY_CLOUD_INSTANCE_ID": node, "RAY_NODE_TYPE_NAME": node_type}
        with self.log_file(node).open("ab") as log:
            # Its own session keeps Ctrl-C away. Its own stdout lets Prefect see the flow's end.
            return subprocess.Popen(
                [sys.executable, "-m", "nighttrain.cluster.local.node", self.id, node, node_type],
                env=environment | identity,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def destroy(self) -> list[int]:
        """Ends every process but the caller, then removes the files. Returns the pids that would not die."""
        if survivors := kill_marked(self.marker()):
            return [process.pid for process in survivors]
        with contextlib.suppress(FileNotFoundError, ValidationError):  # the launch may have got only half way
            shutil.rmtree(self.blueprint().ray_folder, ignore_errors=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        return []
