"""What a job does on one node: run its commands, ask its processes for their stacks, and end what is left."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from nighttrain.cluster.processes import kill_marked, marked_processes
from nighttrain.cluster.scripts import environment
from nighttrain.cluster.scripts.observer.config import COLLECTOR, MARKER, NODE_VARIABLE, STACK_SIGNAL, Config
from nighttrain.progress import FILE_VARIABLE

LONGEST_LINE = 1 << 16
MOST_UNREAD_LINES = 50_000
STACKS_S = 1


@dataclass(frozen=True)
class Update:
    """What has happened on a node since it was last asked. A command's key is its rank, or None if it runs once."""

    ranks: list[int]
    lines: list[tuple[int | None, str]]
    statuses: list[bytes]
    exits: dict[int | None, int]


class Launcher:
    """The commands stay in this process's group, which Ray kills if this process dies."""

    def __init__(self, config: Config, node: str, command: str, variables: dict[int | None, dict[str, str]]) -> None:
        self.status_file = Path(config.folder, node, COLLECTOR)
        self.status_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.status_file.touch()
        self._statuses_read = 0
        self._lines: queue.Queue[tuple[int | None, str]] = queue.Queue(MOST_UNREAD_LINES)
        self._processes: dict[int | None, subprocess.Popen[bytes]] = {}
        for rank, own in variables.items():
            process = self._processes[rank] = subprocess.Popen(
                ["bash", "-eo", "pipefail", "-c", command],  # or `train.py | tee log` would hide a failure
                env=_environment(own) | {MARKER: config.job_id, NODE_VARIABLE: node},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            threading.Thread(target=self._read_output, args=(rank, process.stdout), daemon=True).start()

    def poll(self) -> Update:
        exits = {rank: code for rank, process in self._processes.items() if (code := process.poll()) is not None}
        with self.status_file.open("rb") as file:
            file.seek(self._statuses_read)
            statuses = [line for line in file if line.endswith(b"\n")]
        self._statuses_read += sum(map(len, statuses))
        ranks = [rank for rank in self._processes if rank is not None]
        return Update(ranks, [self._lines.get() for _ in range(self._lines.qsize())], statuses, exits)

    def _read_output(self, rank: int | None, output: IO[bytes]) -> None:
        # A progress bar's carriage return ends a line too, and stays on it.
        with open(output.fileno(), errors="backslashreplace", encoding="utf-8", newline="", closefd=False) as text:
            while line := text.readline(LONGEST_LINE):
                self._lines.put((rank, line))


def _environment(own: dict[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in (environment.VARIABLE, FILE_VARIABLE)}
    inherited["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    inherited.pop("OMP_NUM_THREADS", None)  # Ray sets it for our actor
    inherited["PYTHONUNBUFFERED"] = "1"
    # The user's own search paths come first, and ours stay behind them.
    paths = {
        name: os.pathsep.join([own[name], inherited.get(name, "")]) for name in own.keys() & {"PATH", "PYTHONPATH"}
    }
    return inherited | own | paths


@dataclass(frozen=True)
class Stacks:
    pid: int
    rank: int | None
    text: str
    """As faulthandler writes them. Empty if the process is frozen."""


def dump_stacks(config: Config, node: str) -> list[Stacks]:
    """Of the job's live Python processes, oldest first."""
    asked = []
    for file in Path(config.folder, node).glob("*.stacks"):
        pid, rank, _ = file.name.split(".")
        with contextlib.suppress(psutil.Error):
            process, offset = psutil.Process(int(pid)), file.stat().st_size
            if any(Path(one.path).name == file.name for one in process.open_files()):  # or the pid is another's now
                process.send_signal(STACK_SIGNAL)
                asked.append((process.create_time(), process.pid, rank, file, offset))
    time.sleep(STACKS_S)
    return [
        Stacks(pid, int(rank) if rank.isdigit() else None, file.read_bytes()[offset:].decode(errors="replace"))
        for _, pid, rank, file, offset in sorted(asked)
    ]


def end_processes(config: Config, grace_s: float) -> list[str]:
    """Kills the job's processes that have not ended by themselves in that time, and returns their command lines."""
    deadline = time.monotonic() + grace_s
    while (processes := marked_processes(config.job_id, MARKER)) and time.monotonic() < deadline:
        time.sleep(0.2)
    commands = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            commands.append(" ".join(process.cmdline()))
    kill_marked(config.job_id, variable=MARKER)
    return commands
