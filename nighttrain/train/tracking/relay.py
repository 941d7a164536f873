"""Feeds each tracker's own process, so that a tracker that is down or stuck costs a warning and not the run."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from nighttrain.progress import Progress
from nighttrain.train.tracking.settings import TrackingSettings

HURRIED_S = 3  # Prefect kills a cancelled flow after 30 s, and the record has yet to be written
NAMES = {"mlflow": "MLflow", "wandb": "Weights & Biases"}
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "WANDB_ERROR_REPORTING": "false"}


class Trackers:
    def __init__(self, settings: TrackingSettings, run_id: str, name: str, folder: Path) -> None:
        """Their logs, and W&B's offline files, go to `folder`."""
        self._settings, self._folder = settings, folder
        self._opening = {"settings": settings.model_dump(), "run_id": run_id, "name": name, "folder": str(folder)}
        self._relays: dict[str, _Relay] = {}
        self._sent: set[tuple[int, str]] = set()

    def log(self, progress: Progress) -> None:
        """Each metric of each step is sent once, however often it is announced."""
        if progress.step is None:
            return
        named = {"/".join(filter(None, [progress.variant, name])): value for name, value in progress.metrics.items()}
        new = {name: value for name, value in named.items() if (progress.step, name) not in self._sent}
        if not new:
            return
        self._sent |= {(progress.step, name) for name in new}
        for tracker in self._settings.trackers:
            if tracker not in self._relays:
                self._relays[tracker] = _Relay(tracker, self._folder / f"{tracker}.log")
                self._relays[tracker].lines.put(json.dumps(self._opening))
            self._relays[tracker].lines.put(json.dumps({"step": progress.step, "metrics": new}))

    def close(self, passed: bool, hurry: bool = False) -> list[str]:
        """Returns a warning for each tracker that did not get everything."""
        for relay in self._relays.values():
            relay.lines.put(json.dumps({"passed": passed}))
            relay.lines.put(None)
        deadline = time.monotonic() + (HURRIED_S if hurry else self._settings.timeout_s)
        troubles = {tracker: relay.wait(deadline) for tracker, relay in self._relays.items()}
        return [f"{tracker} did not get all metrics: {trouble}" for tracker, trouble in troubles.items() if trouble]

    def links(self) -> dict[str, str]:
        """The run's page in each tracker that has a server. The trackers' processes leave the addresses in files."""
        files = {NAMES[tracker]: self._folder / f"{tracker}.url" for tracker in self._settings.trackers}
        return {name: file.read_text() for name, file in files.items() if file.exists()}


class _Relay:
    def __init__(self, tracker: str, log_file: Path) -> None:
        self.lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._log_file = log_file
        log_file.parent.mkdir(parents=True, exist_ok=True)
        with log_file.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "nighttrain.train.tracking.sinks", tracker],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=log_file.parent,
                env=os.environ | NO_TELEMETRY,
                text=True,
                start_new_session=True,
            )
        threading.Thread(target=self._feed, name=tracker, daemon=True).start()

    def wait(self, deadline: float) -> str:
        try:
            if self._process.wait(max(0.1, deadline - time.monotonic())) == 0:
                return ""
            return self._log_file.read_text(errors="replace").strip().rpartition("\n")[2][:300] or "it crashed"
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            return f"it did not answer in time (see {self._log_file})"

    def _feed(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while (line := self.lines.get()) is not None:
                print(line, file=pipe, flush=True)
