"""Ray's Jobs API over plain HTTP.

Ray's own client has no timeouts, and lets RAY_ADDRESS redirect it to somebody else's cluster.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import httpx

from nighttrain.errors import InfrastructureError
from nighttrain.quiet import LOOPBACK

TIMEOUT_S = 15
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


@dataclass
class JobsApi:
    address: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    python: str = "python"
    """The interpreter that runs jobs on the head."""

    def __post_init__(self) -> None:
        self._client = httpx.Client(
            base_url=self.address, headers=self.headers, timeout=TIMEOUT_S, trust_env=LOOPBACK not in self.address
        )

    def submit(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        job = {"submission_id": job_id, "entrypoint": entrypoint, "runtime_env": runtime_env}
        self._call("POST", "/api/jobs/", json=job, timeout=4 * TIMEOUT_S)

    def status(self, job_id: str) -> tuple[str, str]:
        """The job's state, and Ray's word on it."""
        job = self._call("GET", f"/api/jobs/{job_id}").json()
        return job["status"], job.get("message") or ""

    def logs(self, job_id: str) -> str:
        return str(self._call("GET", f"/api/jobs/{job_id}/logs").json()["logs"])

    def stop(self, job_id: str) -> None:
        self._call("POST", f"/api/jobs/{job_id}/stop", timeout=5)

    def upload(self, archive: bytes) -> str:
        """Stores a zip file on the cluster, and returns its name for a runtime environment."""
        name = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:16]}.zip"
        self._call("PUT", f"/api/packages/gcs/{name}", content=archive, timeout=8 * TIMEOUT_S)
        return f"gcs://{name}"

    def live_nodes(self) -> list[dict[str, Any]]:
        reply = self._call("GET", "/api/v0/nodes", params={"detail": "true", "limit": 10_000}).json()
        return [node for node in reply["data"]["result"]["result"] if node["state"] == "ALIVE"]

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise InfrastructureError(f"the Ray head at {self.address} does not answer: {error!r}") from error
        if not response.is_success:
            reason = response.text.strip().rpartition("\n")[2][:300]
            raise InfrastructureError(f"the Ray head answered {response.status_code} to {method} {path}: {reason}")
        return response
