"""Runs one stage as a Ray job, follows it, and comes back with its result whatever happens."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from nighttrain.cluster.gpus import record_gpus
from nighttrain.cluster.jobs.api import JobsApi, JobStatus
from nighttrain.cluster.jobs.diagnosis import cluster_log, unmet_demand
from nighttrain.cluster.jobs.project import Project
from nighttrain.cluster.jobs.rank_status import RankTable
from nighttrain.cluster.jobs.shipping import Extras, runtime_env
from nighttrain.cluster.spec import JobSpec
from nighttrain.common.redaction import redact
from nighttrain.errors import InfrastructureError, NighttrainError
from nighttrain.progress import Progress, RankStatus, parse_events
from nighttrain.record import CLUSTER_LOG_HEADING, Failure, StageResult
from nighttrain.storage import retry

POLL_S = 1
SLOWEST_POLL_S = 4
LOG_BYTES_PER_S = 200_000  # the API returns the whole log each time, so a long one is fetched less often
SILENT_HEAD_S = 20
STOP_TIMEOUT_S = 30
DIAGNOSIS_S = 10


class _Overdue(InfrastructureError):
    pass


def run_job(
    api: JobsApi,
    spec: JobSpec,
    *,
    log_file: Path,
    stall_s: float,
    on_progress: Callable[[Progress], None],
    project: Project | None,
    extras: Extras | None = None,
    on_output: Callable[[str], None] = lambda text: None,
) -> StageResult:
    extras = extras or Extras()
    spec.context.ends_at = time.time() + spec.timeout_s
    job = _Job(api, spec, log_file, on_progress, on_output)
    try:
        with api.within(spec.timeout_s):
            job.submit(project, extras)
            result = job.result(job.follow(stall_s))
    except NighttrainError as error:
        result = StageResult(name=spec.stage, failure=job.explain(error))
    if gpus := [(job.ranks.nodes[rank], gpu) for rank, gpu in sorted(job.ranks.gpus.items())]:
        record_gpus(result, gpus, spec.context.layout.train_group.accelerator)
    if failure := result.failure:
        if project and failure.log_end:
            hints = project.why_missing("\n".join([failure.message, *failure.log_end[-3:]]))
            failure.message += f".{hints} List what the job needs in code.include." if hints else ""
        if failure.rank is not None:
            failure.node = failure.node or job.ranks.nodes.get(failure.rank)
        if failure.kind == "infrastructure" and api.is_answering:
            with api.within(DIAGNOSIS_S):
                job.append_to_log(f"{CLUSTER_LOG_HEADING}{cluster_log(api)}\n")
    if not job.has_ended and api.is_answering:
        with contextlib.suppress(InfrastructureError):
            api.stop(job.id)
            if extras.starts_processes:  # they must be gone before the next stage starts, or the run ends
                api.stop_all(STOP_TIMEOUT_S)
    return result


class _Job:
    def __init__(
        self,
        api: JobsApi,
        spec: JobSpec,
        log_file: Path,
        on_progress: Callable[[Progress], None],
        on_output: Callable[[str], None],
    ) -> None:
        self._on_output = on_output
        self._api, self._spec, self._log_file, self._on_progress = api, spec, log_file, on_progress
        self.id, self._folder = spec.context.job_id, spec.context.job_folder
        self.has_ended = False
        self.ranks = RankTable()
        self._deadline = time.monotonic() + spec.timeout_s
        self._events_read = self._log_read = 0
        self._next_log_fetch = self._expected_end = 0.0
        self._last_progress, self._last_text = time.monotonic(), "starting"
        self._first_fraction: tuple[float, float] | None = None

    def submit(self, project: Project | None, extras: Extras) -> None:
        api, folder = self._api, self._folder
        api.stop_all(STOP_TIMEOUT_S)  # a try that we lost touch with may still hold the GPUs
        retry(lambda: (folder / "spec.json").write_bytes(self._spec.model_dump_json(indent=2).encode()))
        arguments = [api.events_file(self.id), folder.uri, *filter(None, [folder.endpoint])]
        command = api.command("nighttrain.cluster.jobs.entrypoint", *arguments, direct=extras.starts_processes)
        # Ray would fold the ranks' lines into one, since they differ only in their numbers.
        api.submit(self.id, f"RAY_DEDUP_LOGS=0 {command}", runtime_env(api, project, extras, api.prefix + self.id))

    def follow(self, stall_s: float) -> JobStatus:
        """Returns once the job has ended."""
        self._last_progress = last_answer = time.monotonic()
        while True:
            try:
                status = self._api.status(self.id)
            except InfrastructureError:
                if time.monotonic() > min(last_answer + SILENT_HEAD_S, self._deadline):
                    raise
            else:
                last_answer, self.has_ended = time.monotonic(), status.has_ended
                unread = self._read_files(status)
                if self.has_ended:
                    return status
                if last_answer > self._deadline:
                    raise _Overdue(f"it was at: {self._last_text}{unread}")
                if last_answer - self._last_progress > stall_s:
                    raise _Overdue(
                        f"no progress for {stall_s:g} s (deadlines.stall_s) after: {self._last_text}{unread}"
                    )
            # Answering takes the head CPU time, which a rehearsal's benchmarks need. So ask often only near the end.
            now = time.monotonic()
            pause = min(max((self._expected_end - now) / 2, POLL_S), SLOWEST_POLL_S)
            time.sleep(max(0, min(pause, self._deadline - now)))

    def result(self, status: JobStatus) -> StageResult:
        try:
            return StageResult.model_validate_json(retry((self._folder / "result.json").read_bytes))
        except FileNotFoundError:
            first, *rest = status.message.strip().splitlines() or ["Ray gave no reason"]
            reason = " ".join([first, *rest[-1:]])[:600]
            raise InfrastructureError(f"the job ended without a result: {reason}") from None

    def explain(self, error: NighttrainError) -> Failure:
        is_late = time.monotonic() > self._deadline
        message = f"the stage missed its deadline; {error}" if is_late else str(error)
        if not isinstance(error, _Overdue):
            return Failure(kind=error.kind, message=message)
        with self._api.within(DIAGNOSIS_S):
            if demand := unmet_demand(self._api):
                message += f". No node offers what it waits for: {'; '.join(demand[:3])}"
        silent = next(iter(self.ranks.silent()), None)
        return Failure(kind=error.kind, message=message, frames=self.ranks.stacks(), rank=silent)

    def append_to_log(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the log, and not the stage
            self._log_file.parent.mkdir(parents=True, exist_ok=True)
            self._log_file.touch(mode=0o600)
            with self._log_file.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)

    def _read_files(self, status: JobStatus) -> str:
        """Returns why not, if the head will not give them."""
        if status.node_id is None:  # it has not started
            return ""
        try:
            self._read_log(status.node_id)
            self._read_events(status.node_id)
        except InfrastructureError as error:
            return f" (its progress could not be read: {error})"
        return ""

    def _read_log(self, node_id: str) -> None:
        if time.monotonic() < self._next_log_fetch and not self.has_ended:
            return
        self._next_log_fetch = time.monotonic() + SLOWEST_POLL_S
        log = self._api.job_log(self.id, node_id)
        self._next_log_fetch += min(30, len(log) / LOG_BYTES_PER_S)
        new = log[self._log_read : len(log) if self.has_ended else log.rfind(b"\n") + 1]
        self._log_read += len(new)
        if text := redact(new.decode(errors="backslashreplace")):
            self.append_to_log(text)
            self._on_output(text)

    def _read_events(self, node_id: str) -> None:
        lines = self._api.node_file(node_id, self._api.events_file(self.id))
        new = lines[self._events_read : lines.rfind(b"\n") + 1]
        self._events_read += len(new)
        for event in parse_events(new):
            if isinstance(event, RankStatus):
                self.ranks.update(event)
            else:
                self._note(event)

    def _note(self, progress: Progress) -> None:
        now = self._last_progress = time.monotonic()
        if progress.text:
            self._last_text = progress.text = redact(progress.text)
            self.ranks.forget_stacks()
        if (fraction := progress.fraction) is not None:
            then, first = self._first_fraction = self._first_fraction or (now, fraction)
            self._expected_end = now + (now - then) * (1 - fraction) / (fraction - first) if fraction > first else 0
        self._on_progress(progress)
