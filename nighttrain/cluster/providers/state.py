"""What this machine holds for a cluster that we launch: a private folder, and processes that carry its marker."""

import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.loopback import LOOPBACK
from nighttrain.cluster.processes import MARKER, kill_marked
from nighttrain.common.home import home, write_private
from nighttrain.errors import InfrastructureError


def start_detached(
    arguments: list[str], environment: Mapping[str, str], log_file: Path, python: str = sys.executable
) -> subprocess.Popen[bytes]:
    """Runs `python -m ARGUMENTS…` in the folder of its log."""
    with log_file.open("ab") as log:
        # Its own session keeps Ctrl-C away. Its own stdout lets Prefect see the flow's end.
        process = subprocess.Popen(
            [python, "-m", *arguments],
            env={**environment, "NIGHTTRAIN_HOME": str(home())},  # the user's may be relative
            cwd=log_file.parent,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name=f"{log_file.stem} reaper", daemon=True).start()
    return process


@dataclass(frozen=True)
class ClusterState:
    id: str

    @property
    def folder(self) -> Path:
        return home() / "clusters" / self.id

    @property
    def token_file(self) -> Path:
        return self.folder / "token"

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True)
        self.write(self.token_file.name, secrets.token_hex(32))

    def write(self, name: str, text: str) -> Path:
        """Private here and, since rsync keeps the mode, on any node that gets it."""
        write_private(self.folder / name, text)
        return self.folder / name

    def api_at(self, port: int | None, python: str) -> JobsApi:
        return JobsApi(f"http://{LOOPBACK}:{port}", {"Authorization": f"Bearer {self.token_file.read_text()}"}, python)

    def marker(self, process: str | None = None) -> str:
        return f"{self.id}/{process}/" if process else f"{self.id}/"

    def start(
        self, process: str, arguments: list[str], environment: dict[str, str], python: str = sys.executable
    ) -> subprocess.Popen[bytes]:
        return start_detached(
            arguments, environment | {MARKER: self.marker(process)}, self.folder / f"{process}.log", python
        )

    def log_of(self, process: str) -> str:
        file = self.folder / f"{process}.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def stop(self, process: str | None = None) -> None:
        """Ends that process, or all but the caller, with their descendants."""
        if survivors := kill_marked(self.marker(process)):
            raise InfrastructureError(
                f"processes {' '.join(str(one.pid) for one in survivors)} are still alive after SIGKILL"
            )

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
