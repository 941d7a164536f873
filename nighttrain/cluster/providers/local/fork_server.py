"""Starts a local cluster's workers and jobs as forks of one process that has imported Ray and torch already.

A nightly starts some fifty of them, and on few cores their imports would take longer than all of its work.
This module, run with `LISTENER MODULE…`, is the server, and fork_client.py asks it for one.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from nighttrain.cluster.providers.local.fork_client import STANDARD_STREAMS

PRELOADED = (
    "nighttrain.cluster.providers.local.forked_worker",
    "nighttrain.train.ingest_stage",
    "nighttrain.train.stage",
    "nighttrain.train.validation.stage",
    "nighttrain.train.validation.ways",
    "nighttrain.ingest.loaders.reference",
    "nighttrain.p2p.run",
    "ray.dashboard.modules.job.job_supervisor",
    # Ray and torch import these on first use.
    "pyarrow.json",
    "pydantic.v1",
    "ray._private.arrow_serialization",
    "ray.dag",
    "ray.data._internal.execution.streaming_executor",
    "ray.data._internal.issue_detection.issue_detector_manager",
    "ray.data._internal.planner.planner",
    "ray.tune",
    "starlette.requests",
    "torch._dynamo",
)
REAP_EVERY_S = 0.25
REQUEST_TIMEOUT_S = 10


@dataclass(frozen=True)
class _Request:
    streams: list[int]
    arguments: list[str]
    environment: dict[str, str]
    folder: str


def start(address: Path, modules: tuple[str, ...] = PRELOADED) -> subprocess.Popen[bytes]:
    """Clients may connect at once. They wait until the modules are imported."""
    with socket.create_server(str(address), family=socket.AF_UNIX, backlog=socket.SOMAXCONN) as listener:
        command = [sys.executable, "-P", "-u", "-m", __name__, str(listener.fileno()), *modules]
        # These two are read as the modules load. Ray's workers and our jobs would otherwise start with them.
        environment = {"OMP_NUM_THREADS": "1", **os.environ, "RAY_DEDUP_LOGS": "0"}
        return subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()])


def _serve(listener: socket.socket) -> _Request:
    """Returns only in a new child."""
    clients: dict[int, socket.socket] = {}
    while True:
        readable, _, _ = select.select([listener, *clients.values()], [], [], REAP_EVERY_S)
        for pid, client in list(clients.items()):
            if client in readable:  # it has nothing more to say, so it has died
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)  # what it started, which Ray would look for under the client
                with clients.pop(pid), contextlib.suppress(OSError):
                    client.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        if listener not in readable:
            continue
        client, _ = listener.accept()
        if request := _read_request(client):
            if not (pid := os.fork()):
                for inherited in (listener, client, *clients.values()):
                    inherited.close()
                return request
            clients[pid] = client
            for stream in request.streams:
                os.close(stream)


def _read_request(client: socket.socket) -> _Request | None:
    client.settimeout(REQUEST_TIMEOUT_S)
    streams: list[int] = []
    try:
        _, streams, _, _ = socket.recv_fds(client, 1, len(STANDARD_STREAMS))
        with client.makefile() as lines:
            return _Request(streams, **json.loads(lines.readline()))
    except (OSError, ValueError):  # the client was killed as it asked
        for descriptor in (*streams, client.detach()):
            os.close(descriptor)
        return None


def _become(request: _Request) -> None:
    """Does what `python ARGUMENTS…` would, with the client's streams, environment and folder."""
    os.setsid()  # Ray ends a worker by its process group
    for stream, standard in zip(request.streams, STANDARD_STREAMS, strict=True):
        os.dup2(stream, standard)
        os.close(stream)
    os.environ.clear()
    os.environ.update(request.environment)
    os.chdir(request.folder)
    _reseed()
    match request.arguments:
        case ["-m", module, *arguments]:
            sys.path[:0] = [request.folder, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case arguments:
            from nighttrain.cluster.providers.local.forked_worker import run_worker

            run_worker(arguments)


def _reseed() -> None:
    """Or every child would draw the same numbers. Python's own generator sees to this itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def main(listener: str, *modules: str) -> None:
    status = 1
    # The last exit handler to run. Taking the shared modules apart would cost a second, and fill the log with warnings.
    atexit.register(lambda: os._exit(status))
    gc.disable()
    for module in modules:
        with contextlib.suppress(ModuleNotFoundError):  # another version of Ray: the child imports what it needs
            importlib.import_module(module)
    gc.freeze()  # a collection in a child would write to every page that it shares with us
    gc.enable()
    try:
        _become(_serve(socket.socket(fileno=int(listener))))
        status = 0
    except SystemExit as ending:
        status = 1 if isinstance(ending.code, str) else ending.code or 0
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
