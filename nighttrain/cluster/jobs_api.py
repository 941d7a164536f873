"""Ray's Jobs API over plain HTTP.

Ray's own client has no timeouts, and lets RAY_ADDRESS redirect it to somebody else's cluster.
"""

import hashlib
import shlex
import time
from dataclasses import dataclass, field
from typing import Any

import httpx

from nighttrain.errors import InfrastructureError
from nighttrain.quiet import LOOPBACK

TIMEOUT_S = 15
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class AccessDenied(InfrastructureError):
    pass


@dataclass
class JobsApi:
    address: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    python: str = "python"
    """The interpreter that runs jobs on the head."""
    has_our_code: bool = False
    """Its nodes run in this very environment. Any other cluster is sent nighttrain with each job."""
    prefix: str = ""
    """Starts the id of each job, on a cluster that others use too."""
    launcher: list[str] = field(default_factory=list)
    """A script that starts a job sooner than the interpreter alone would."""

    def __post_init__(self) -> None:
        is_remote = httpx.URL(self.address).host not in (LOOPBACK, "localhost")
        self._client = httpx.Client(base_url=self.address, headers=self.headers, timeout=TIMEOUT_S, trust_env=is_remote)

    def command(self, module: str, *arguments: str) -> str:
        """The shell command that runs a module of ours on the head."""
        return shlex.join([self.python, *self.launcher, "-m", module, *arguments])

    def submit(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        job = {"submission_id": self.prefix + job_id, "entrypoint": entrypoint, "runtime_env": runtime_env}
        self._call("POST", "/api/jobs/", json=job, timeout=4 * TIMEOUT_S)

    def status(self, job_id: str) -> tuple[str, str]:
        """The job's state, and Ray's word on it."""
        job = self._json(f"/api/jobs/{self.prefix}{job_id}")
        return job["status"], job.get("message") or ""

    def logs(self, job_id: str) -> str:
        return str(self._json(f"/api/jobs/{self.prefix}{job_id}/logs")["logs"])

    def stop(self, job_id: str) -> None:
        self._call("POST", f"/api/jobs/{self.prefix}{job_id}/stop", timeout=5)

    def unfinished_jobs(self) -> list[str]:
        ids = [job.get("submission_id") or "" for job in self._json("/api/jobs/") if job["status"] not in ENDED]
        return [job_id.removeprefix(self.prefix) for job_id in ids if job_id and job_id.startswith(self.prefix)]

    def stop_all(self, timeout_s: float) -> None:
        """Returns once none of our jobs runs. A head that does not answer is asked again meanwhile."""
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                if not (jobs := self.unfinished_jobs()):
                    return
                for job in jobs:
                    self.stop(job)
                stops = "; ".join(f"ray job stop {self.prefix}{job} --address {self.address}" for job in jobs)
                trouble = InfrastructureError(f"{len(jobs)} of our jobs still run ({stops})")
            except InfrastructureError as error:
                trouble = error
            if time.monotonic() > deadline:
                raise trouble
            time.sleep(0.5)

    def upload(self, archive: bytes) -> str:
        """Stores a zip file on the cluster, and returns its name for a runtime environment."""
        name = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:16]}.zip"
        self._call("PUT", f"/api/packages/gcs/{name}", content=archive, timeout=8 * TIMEOUT_S)
        return f"gcs://{name}"

    def live_nodes(self) -> list[dict[str, Any]]:
        reply = self._json("/api/v0/nodes", detail="true", limit=10_000)
        return [node for node in reply["data"]["result"]["result"] if node["state"] == "ALIVE"]

    def autoscaler_status(self) -> str:
        """What `ray status` prints."""
        return str(self._json("/api/cluster_status", format=1)["data"]["clusterStatus"] or "")

    def system_log(self, node_id: str, name: str, lines: int) -> str:
        query = {"node_id": node_id, "filename": name, "lines": lines, "timeout": 3}
        return self._call("GET", "/api/v0/logs/file", params=query, timeout=5).text

    def _json(self, path: str, **query: str | int) -> Any:
        response = self._call("GET", path, params=query)
        try:
            return response.json()
        except ValueError:
            raise InfrastructureError(f"{self.address} is not Ray's Jobs API: {path} gave no JSON") from None

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise InfrastructureError(f"the Ray head at {self.address} does not answer: {error!r}") from error
        if not response.is_success:
            reason = response.text.strip().rpartition("\n")[2][:300]
            kind = AccessDenied if response.status_code in (401, 403) else InfrastructureError
            raise kind(f"the Ray head at {self.address} answered {response.status_code} to {method} {path}: {reason}")
        return response
