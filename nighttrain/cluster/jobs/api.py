"""Ray's Jobs API over plain HTTP.

Ray's own client has no timeouts, and lets RAY_ADDRESS redirect it to somebody else's cluster.
"""

import contextlib
import hashlib
import math
import os
import shlex
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import tenacity

from nighttrain.cluster.loopback import LOOPBACK
from nighttrain.errors import InfrastructureError, InputError

TIMEOUT_S = 15
SHORTEST_TIMEOUT_S = 3
MOST_REDIRECTS = 5
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class AccessDenied(InfrastructureError):
    pass


class JobStatus(NamedTuple):
    state: str
    message: str
    node_id: str | None
    """Where its main process runs, once it does."""

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED


@dataclass
class JobsApi:
    address: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    python: str = "python"
    """The interpreter that runs jobs on the head."""
    worker_python: str | None = None
    """The interpreter of a job's workers, if it is not the one that runs Ray."""
    has_our_code: bool = False
    """Its nodes run in this very environment. Any other cluster is sent nighttrain with each job."""
    prefix: str = ""
    """Starts the id of each job, on a cluster that others use too."""
    launcher: list[str] = field(default_factory=list)
    """A script that starts a job sooner than the interpreter alone would."""
    pip_packages: list[str] = field(default_factory=list)
    """Requirements that its nodes lack, and that Ray installs for each job."""
    renew_headers: Callable[[], dict[str, str]] | None = field(default=None, repr=False)
    """Asked after a refusal, since a token may have been replaced in its file."""
    client: httpx.Client | None = field(default=None, repr=False)
    """For an address that needs a login of its own."""

    def __post_init__(self) -> None:
        is_remote = httpx.URL(self.address).host not in (LOOPBACK, "localhost")
        self._client = self.client or httpx.Client(base_url=self.address, trust_env=is_remote, verify=_trusted())
        self._deadline = math.inf
        self.is_answering = True
        """Whether the last call got any answer."""

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """No call inside waits for the head much beyond that time."""
        outer, self._deadline = self._deadline, min(self._deadline, time.monotonic() + seconds)
        try:
            yield
        finally:
            self._deadline = outer

    def retrying(self, seconds: float) -> tenacity.Retrying:
        """Tries again after an infrastructure failure, for that long or until the time given to `within`."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(InfrastructureError),
            wait=tenacity.wait_fixed(0.5),
            stop=tenacity.stop_before_delay(min(seconds, self._deadline - time.monotonic())),
            reraise=True,
        )

    def command(self, module: str, *arguments: str, direct: bool = False) -> str:
        """The shell command that runs a module of ours on the head. Signals reach only a `direct` one."""
        python = "python" if self.pip_packages else self.python  # Ray activates the environment that it has made
        return shlex.join([python, *([] if direct else self.launcher), "-m", module, *arguments])

    def submit(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        job = {"submission_id": self.prefix + job_id, "entrypoint": entrypoint, "runtime_env": runtime_env}
        self._call("POST", "/api/jobs/", json=job, timeout=4 * TIMEOUT_S)

    def status(self, job_id: str) -> JobStatus:
        job = self._json(f"/api/jobs/{self.prefix}{job_id}")
        return JobStatus(job["status"], job.get("message") or "", job.get("driver_node_id"))

    def job_log(self, job_id: str, node_id: str) -> bytes:
        """Not through /api/jobs, which fails for good once the log has a byte that is not UTF-8."""
        return self.node_file(node_id, f"job-driver-{self.prefix}{job_id}.log")

    def events_file(self, job_id: str) -> str:
        return f"job-events-{self.prefix}{job_id}.jsonl"

    def stop(self, job_id: str) -> None:
        self._call("POST", f"/api/jobs/{self.prefix}{job_id}/stop", timeout=5)

    def unfinished_jobs(self) -> list[str]:
        ids = [job.get("submission_id") or "" for job in self._json("/api/jobs/") if job["status"] not in ENDED]
        return [job_id.removeprefix(self.prefix) for job_id in ids if job_id and job_id.startswith(self.prefix)]

    def stop_all(self, timeout_s: float) -> None:
        """Returns once none of our jobs runs. A head that does not answer is asked again meanwhile."""
        self.retrying(timeout_s)(self._stop_unfinished)

    def _stop_unfinished(self) -> None:
        if jobs := self.unfinished_jobs():
            for job in jobs:
                self.stop(job)
            stops = "; ".join(f"ray job stop {self.prefix}{job} --address {self.address}" for job in jobs)
            raise InfrastructureError(f"{len(jobs)} of our jobs still run ({stops})")

    def upload(self, archive: bytes, salt: str = "") -> str:
        """Stores a zip file on the cluster, and returns its name for a runtime environment."""
        name = f"_ray_pkg_{hashlib.sha256(archive + salt.encode()).hexdigest()[:16]}.zip"
        self._call("PUT", f"/api/packages/gcs/{name}", content=archive, timeout=8 * TIMEOUT_S)
        return f"gcs://{name}"

    def live_nodes(self) -> list[dict[str, Any]]:
        reply = self._json("/api/v0/nodes", detail="true", limit=10_000)
        return [node for node in reply["data"]["result"]["result"] if node["state"] == "ALIVE"]

    def autoscaler_status(self) -> str:
        """What `ray status` prints."""
        return str(self._json("/api/cluster_status", format=1)["data"]["clusterStatus"] or "")

    def node_file(self, node_id: str, name: str, last_lines: int = -1) -> bytes:
        """A file of that node's log folder; by default all of it."""
        query = {"node_id": node_id, "filename": name, "lines": last_lines, "timeout": TIMEOUT_S}
        return self._call("GET", "/api/v0/logs/file", params=query).content

    def _json(self, path: str, **query: str | int) -> Any:
        response = self._call("GET", path, params=query)
        try:
            return response.json()
        except ValueError:
            raise InfrastructureError(f"{self.address} is not Ray's Jobs API: {path} gave no JSON") from None

    def _call(self, method: str, path: str, timeout: float = TIMEOUT_S, **options: Any) -> httpx.Response:
        timeout = min(timeout, max(self._deadline - time.monotonic(), SHORTEST_TIMEOUT_S))
        try:
            response = self._send(method, path, timeout=timeout, **options)
            if response.status_code in (401, 403) and self.renew_headers:
                self.headers = self.renew_headers()
                response = self._send(method, path, timeout=timeout, **options)
        except httpx.HTTPError as error:
            self.is_answering = False
            raise InfrastructureError(f"the Ray head at {self.address} does not answer: {error!r}") from error
        self.is_answering = True
        if not response.is_success:
            reason = (
                response.headers.get("location", "").partition("?")[0]
                or response.text.strip().rpartition("\n")[2][:300]
            )
            kind = AccessDenied if response.status_code in (401, 403) or response.is_redirect else InfrastructureError
            raise kind(f"the Ray head at {self.address} answered {response.status_code} to {method} {path}: {reason}")
        return response

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Follows redirects on this host only, and never down to HTTP. httpx would also turn a POST into a GET."""
        response = self._client.request(method, path, headers=self.headers, **options)
        for _ in range(MOST_REDIRECTS):
            old, new = response.url, response.next_request and response.next_request.url
            if not new or new.host != old.host or (old.scheme, new.scheme) == ("https", "http"):
                break
            options.pop("params", None)  # the new URL has them
            response = self._client.request(method, new, headers=self.headers, **options)
        return response


def _trusted() -> ssl.SSLContext | bool:
    """What Ray's own client trusts."""
    if not (bundle := os.environ.get("REQUESTS_CA_BUNDLE")):
        return True
    try:
        return (
            ssl.create_default_context(capath=bundle)
            if Path(bundle).is_dir()
            else ssl.create_default_context(cafile=bundle)
        )
    except OSError as error:
        raise InputError(f"REQUESTS_CA_BUNDLE is {bundle}, which holds no certificates: {error}") from None
