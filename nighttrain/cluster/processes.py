"""Naming, watching and ending processes of our own, without ever mistaking another's for one."""

import contextlib
import os
import socket
import time
from typing import Self

import psutil
from pydantic import BaseModel

MARKER = "NIGHTTRAIN_LOCAL_NODE"


class ProcessId(BaseModel):
    """A pid is reused; a pid with its start time is not."""

    host: str
    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(host=socket.gethostname(), pid=pid, started=_started(psutil.Process(pid)))

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def is_alive(self) -> bool:
        """Only meaningful for a process on this host."""
        try:
            process = psutil.Process(self.pid)
            return abs(_started(process) - self.started) < 0.05 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


def _started(process: psutil.Process) -> float:
    # On Linux the creation time moves whenever the clock is set; its distance from the boot does not.
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)


def marked_processes(prefix: str, variable: str = MARKER) -> list[psutil.Process]:
    """The live processes that we started with a MARKER that begins with `prefix`, and their descendants.

    The marker is inherited, so it also finds workers that Ray has put in new sessions or left without a parent.
    """
    found: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process not in found and (marker := process.environ().get(variable)) and marker.startswith(prefix):
                found.update([process, *process.children(recursive=True)])
    return [process for process in found if process.pid != os.getpid() and _is_running(process)]


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_marked(prefix: str, timeout_s: float = 20, variable: str = MARKER) -> list[psutil.Process]:
    """Kills until none is left, since one may start another meanwhile. Returns the survivors."""
    deadline = time.monotonic() + timeout_s
    while (processes := marked_processes(prefix, variable)) and time.monotonic() < deadline:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        # A dying process loses its environment, and so its marker, before it is gone.
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(0.02)
    return processes
