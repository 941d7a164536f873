import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.commands import BIN, wait_until


@dataclass
class Served:
    url: str
    project: Path

    def post(self, path, **body):
        return httpx.post(f"{self.url}{path}", json=body, timeout=60).raise_for_status().json()

    def of_run(self, kind, run_id):
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [run_id]}})

    def prefect(self, *arguments):
        environment = os.environ | {"PREFECT_API_URL": self.url}
        return subprocess.run(
            [BIN / "prefect", *arguments], env=environment, capture_output=True, text=True, timeout=800
        )


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """`nighttrain serve`, whose Prefect server `nighttrain run` then uses too."""
    project = tmp_path_factory.mktemp("served")
    # The 29th of February is never tonight.
    (project / "nighttrain.yaml").write_text("schedule: {cron: 30 1 29 2 *, timezone: Europe/Paris}\n")
    output = project / ".output"
    with output.open("w") as file:
        process = subprocess.Popen([BIN / "nighttrain", "serve", "--port", "0"], cwd=project, stdout=file, stderr=file)
    try:
        wait_until(lambda: "--watch" in output.read_text() or process.poll() is not None, "serve to start")
        assert process.poll() is None, output.read_text()
        yield Served(output.read_text().partition("PREFECT_API_URL=")[2].split()[0], project)
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()
