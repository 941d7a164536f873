"""`nighttrain serve`, and its Prefect server's API."""

import contextlib
import os
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.commands import BIN, nighttrain, wait_until


@dataclass
class Served:
    env: dict
    project: Path
    process: subprocess.Popen

    @property
    def url(self):
        return self.env["PREFECT_API_URL"]

    @property
    def ui(self):
        return self.url.removesuffix("/api")

    @property
    def login(self):
        return self.env["PREFECT_API_AUTH_STRING"]

    @property
    def output(self):
        return (self.project / ".output").read_text()

    def call(self, method, path, body=None):
        def answer():
            response = httpx.request(
                method, f"{self.url}{path}", json=body, auth=tuple(self.login.split(":")), timeout=60
            )
            return response.status_code != 503 and response  # its database is busy; Prefect's own client waits too

        response = wait_until(answer, "Prefect to answer", 60).raise_for_status()
        return response.json() if response.content else None

    def post(self, path, **body):
        return self.call("POST", path, body)

    def of_run(self, kind, run_id):
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [run_id]}})

    def task_states(self, run_id):
        return {(task["name"].rpartition("-")[0], task["state_type"]) for task in self.of_run("task_runs", run_id)}

    def log(self, run_id):
        lines = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run_id]}}, sort="TIMESTAMP_DESC")
        return "\n".join(line["message"] for line in reversed(lines))

    def assert_logged_as_cancelled(self, run_id):
        wait_until(lambda: "Cancelled('The run was cancelled. " in self.log(run_id), "the run's last line", pause_s=1)
        log = self.log(run_id)
        assert not any(text in log for text in ("Crash detected", "state Running", "Traceback")), log

    def deployment(self, name):
        return self.call("GET", f"/deployments/name/{name}")

    def start(self, name, **run):
        return self.post(f"/deployments/{self.deployment(name)['id']}/create_flow_run", **run)["id"]

    def state(self, run_id):
        return self.call("GET", f"/flow_runs/{run_id}")["state"]

    def ended(self, run_id, timeout_s=600):
        def final_state():
            state = self.state(run_id)
            return state["type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and state

        return wait_until(final_state, f"run {run_id} to end", timeout_s, pause_s=1)

    def prefect(self, *arguments, cwd=None):
        return subprocess.run(
            [BIN / "prefect", *arguments],
            env=os.environ | self.env,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=800,
        )


@contextlib.contextmanager
def serving(project, env=None):
    output = project / ".output"
    with output.open("w") as file:
        command = [BIN / "nighttrain", "serve", "--port", "0"]
        process = subprocess.Popen(command, cwd=project, env=os.environ | (env or {}), stdout=file, stderr=file)
    try:
        wait_until(lambda: "--watch" in output.read_text() or process.poll() is not None, "serve to start")
        assert process.poll() is None, output.read_text()
        exports = shlex.split(nighttrain("env", env=env).stdout)
        yield Served(dict(word.split("=") for word in exports if word != "export"), project, process)
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()
