"""What one process of a job has done so far, and how it tells the stage. No thread is started for it."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .config import COLLECTOR, NODE_VARIABLE, STACK_SIGNAL, Config
from .timeline import Activity, Timeline

SEND_EVERY_S = 2
LAST_SEND_TIMEOUT_S = 20
LONGEST_TRACEBACK = 20_000


class Process:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.is_launched = NODE_VARIABLE in os.environ
        self.missing_hooks: dict[str, str] = {}
        self._first_pid = os.getpid()
        self.restart()

    def restart(self) -> None:
        """A forked child has done nothing yet."""
        self.timeline = Timeline()
        self.status: dict[str, Any] = {"pid": os.getpid(), "values": {}, "lines": [], "notes": [], "detached": []}
        """The fields of the stage's ProcessStatus."""
        self.thread = threading.get_ident()
        """The one that trains. A thread that prefetches or uploads blocks nothing."""
        self._is_in_activity = self._has_sent = False
        self._next_send = 0.0

    def during(self, activity: Activity, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_activity or threading.get_ident() != self.thread:
            return function(*args, **kwargs)
        self._is_in_activity, start = True, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            self._is_in_activity = False
            self.timeline.add(activity, start, time.perf_counter())
            self.send_if_due()

    def step(self, optimizer: object, *_: object) -> None:
        self.timeline.step(id(optimizer), time.perf_counter())
        self.thread = threading.get_ident()
        if "first_step_at" not in self.status:
            self.status["first_step_at"] = time.time()
            self.offer_stacks()
            self.send()
        self.send_if_due()

    def offer_stacks(self) -> None:
        """faulthandler answers even while a call holds the GIL."""
        with contextlib.suppress(Exception):
            folder = Path(self.config.folder, self._node())
            folder.mkdir(parents=True, exist_ok=True)
            file = os.open(folder / f"{os.getpid()}.{os.environ.get('RANK', '')}.stacks", os.O_WRONLY | os.O_CREAT)
            faulthandler.register(STACK_SIGNAL, file, all_threads=True)

    def note(self, sentence: str) -> None:
        self.status["notes"].append(sentence)
        self.send()

    def end(self, error: BaseException | None) -> None:
        if self.status.get("has_ended"):
            return
        self.timeline.end(time.perf_counter())
        self.status["has_ended"] = True
        if error:
            self.status["error"] = _described(error)
        if error or self._has_sent or self.missing_hooks:
            self.send(wait=True)

    def send_if_due(self) -> None:
        if time.perf_counter() > self._next_send:
            self.send()

    def send(self, wait: bool = False) -> None:
        self._next_send, self._has_sent = time.perf_counter() + SEND_EVERY_S, True
        with contextlib.suppress(Exception):  # the script must not fail for our sake
            rank = os.environ.get("RANK", "")
            line = json.dumps(
                {
                    **self.status,
                    "node": self._node(),
                    "rank": int(rank) if rank.isdigit() else None,
                    "is_launched": self.is_launched,
                    "steps": self.timeline.steps,
                    "timings": self.timeline.timings(),
                    "missing_hooks": self.missing_hooks,
                }
            )
            self.status["lines"] = []
            if self.is_launched:
                # One unbuffered write, so that the lines of two processes never interleave.
                with Path(self.config.folder, self._node(), COLLECTOR).open("ab", buffering=0) as file:
                    file.write(f"{line}\n".encode())
            else:
                sent = self._ray().get_actor(COLLECTOR, namespace=self.config.job_id).append.remote(line)
                if wait:
                    self._ray().get(sent, timeout=LAST_SEND_TIMEOUT_S)

    def _node(self) -> str:
        return os.environ.get(NODE_VARIABLE) or str(self._ray().get_runtime_context().get_node_id())

    def _ray(self) -> Any:
        """Raises in a worker's child, where a call would start a new Ray, or use a connection that a fork broke."""
        if os.getpid() != self._first_pid or not sys.modules["ray"].is_initialized():
            raise ConnectionError
        return sys.modules["ray"]


def _described(error: BaseException) -> dict[str, Any]:
    if isinstance(error, SystemExit) and error.__context__:  # as Hydra ends, having printed the error
        error = error.__context__
    root: Any = error
    while isinstance(getattr(root, "cause", None), BaseException):  # Ray's wrapping of a task's error
        root = root.cause
    if isinstance(error, SystemExit):
        message = f"{Path(sys.argv[0]).name} exited with {error.code!r}"
    else:
        message = f"{type(root).__name__}: {root}"
    return {
        "at": time.time(),
        "message": message,
        "types": [cls.__name__ for cls in type(root).__mro__],
        "traceback": "".join(traceback.format_exception(type(error), error, error.__traceback__))[-LONGEST_TRACEBACK:],
        "failed_ranks": list(getattr(error, "worker_failures", [])),
        "gpu": _current_gpu(),
    }


def _current_gpu() -> str | None:
    with contextlib.suppress(Exception):
        if (cuda := sys.modules["torch"].cuda).is_initialized():
            gpu = cuda.get_device_properties(cuda.current_device())
            return f"{gpu.name} (GPU-{gpu.uuid})"
    return None
