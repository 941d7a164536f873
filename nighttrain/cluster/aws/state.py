"""What this machine holds for one cluster: a private folder, and the processes that talk to the head."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from nighttrain.errors import InfrastructureError
from nighttrain.home import home
from nighttrain.processes import MARKER, kill_marked, marked_processes

Helper = Literal["launcher", "tunnel"]


class Access(BaseModel):
    """How to reach the head, which `status` has to know without the run's settings."""

    connect: str
    ssh_user: str
    ssh_proxy_command: str | None
    titles: dict[str, str]
    """What to call each of Ray's node types in a message."""
    address: str | None = None
    tunnel_port: int | None = None


@dataclass(frozen=True)
class ClusterState:
    id: str

    @property
    def folder(self) -> Path:
        return home() / "clusters" / self.id

    @property
    def key_file(self) -> Path:
        return self.folder / "key"

    @property
    def token_file(self) -> Path:
        return self.folder / "token"

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True)

    def write(self, name: str, text: str) -> Path:
        """Readable by its owner alone, here and, since rsync keeps the mode, on the nodes."""
        draft = self.folder / f".{name}"
        draft.touch(mode=0o600)
        draft.write_text(text, encoding="utf-8")
        return draft.replace(self.folder / name)

    def new_key(self) -> str:
        """Returns its public half. EC2 gets no key pair, so there is none to leak."""
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "nighttrain", "-f", str(self.key_file)]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            raise InfrastructureError(f"ssh-keygen made no key for the cluster: {error}") from error
        return self.key_file.with_suffix(".pub").read_text().strip()

    def access(self) -> Access:
        return Access.model_validate_json((self.folder / "access.json").read_bytes())

    def save(self, access: Access) -> None:
        self.write("access.json", access.model_dump_json())

    def start(self, helper: Helper, command: list[str], mode: Literal["once", "again"]) -> subprocess.Popen[bytes]:
        # The user's own values would point the launcher at their cluster, or give our nodes their token.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            MARKER: f"{self.id}/{helper}/",
            "TMPDIR": str(self.folder),  # the launcher leaves copies of its configuration there
            "PYTHONUNBUFFERED": "1",
            "RAY_AUTH_TOKEN_PATH": str(self.token_file),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_UP_enable_autoscaler_v2": "1",
        }
        with (self.folder / f"{helper}.log").open("ab") as log:
            # Its own session keeps Ctrl-C away. Its own stdout lets Prefect see the flow's end.
            process = subprocess.Popen(
                [sys.executable, "-m", "nighttrain.cluster.aws.tether", str(os.getpid()), mode, *command],
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, name=f"{helper} reaper", daemon=True).start()
        return process

    def log_of(self, helper: Helper) -> str:
        file = self.folder / f"{helper}.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def is_running(self, helper: Helper) -> bool:
        return bool(marked_processes(f"{self.id}/{helper}/"))

    def stop(self, helper: Helper | None = None) -> list[int]:
        """Returns the pids that would not die."""
        return [process.pid for process in kill_marked(f"{self.id}/{helper or ''}", timeout_s=5)]

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
