"""Runs one stage as a Ray job, follows it, and comes back with its result whatever happens."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from nighttrain.cluster.diagnosis import cluster_log, unmet_demand
from nighttrain.cluster.jobs_api import ENDED, JobsApi
from nighttrain.cluster.shipping import runtime_env
from nighttrain.cluster.spec import JobSpec
from nighttrain.errors import InfrastructureError, NighttrainError
from nighttrain.progress import Progress, parse_progress
from nighttrain.project import Project
from nighttrain.record import Failure, StageResult
from nighttrain.redaction import redact
from nighttrain.storage import patiently
from nighttrain.whereabouts import Roster

POLL_S = 1
SLOWEST_POLL_S = 4
LOG_CHARACTERS_PER_S = 200_000  # the API returns the whole log each time, so a long one is fetched less often
SILENT_HEAD_S = 20
STOP_TIMEOUT_S = 30


class _Overdue(InfrastructureError):
    pass


class _HeadLost(InfrastructureError):
    pass


def run_job(
    api: JobsApi,
    spec: JobSpec,
    *,
    log_file: Path,
    stall_s: float,
    on_progress: Callable[[Progress], None],
    project: Project | None,
) -> StageResult:
    log = _Log(api, spec.context.job_id, log_file, on_progress)
    try:
        result = _run(api, spec, log, stall_s, project)
    except _HeadLost as error:
        return StageResult(name=spec.stage, failure=Failure(kind=error.kind, message=str(error)))
    except _Overdue as error:
        result = StageResult(name=spec.stage, failure=_explain(error, api, log.roster))
    except NighttrainError as error:
        result = StageResult(name=spec.stage, failure=Failure(kind=error.kind, message=str(error)))
    if failure := result.failure:
        if failure.rank is not None:
            failure.node = failure.node or log.roster.nodes.get(failure.rank)
        if failure.kind == "infrastructure":
            log.append(f"\n==== The cluster\n{cluster_log(api)}\n")
    if not log.has_ended:
        with contextlib.suppress(InfrastructureError):
            api.stop(spec.context.job_id)
    return result


class _Log:
    def __init__(self, api: JobsApi, job_id: str, file: Path, on_progress: Callable[[Progress], None]) -> None:
        self._api, self._job_id, self._file, self._on_progress = api, job_id, file, on_progress
        self._seen = 0
        self._next_fetch = 0.0
        self.last_progress = time.monotonic()
        self.last_text = "starting"
        self.has_ended = False
        self.expected_end = 0.0
        self._first_fraction: tuple[float, float] | None = None
        self.roster = Roster()
        file.parent.mkdir(parents=True, exist_ok=True)

    def read_on(self) -> None:
        if time.monotonic() < self._next_fetch and not self.has_ended:
            return
        try:
            text = self._api.logs(self._job_id)
        except InfrastructureError:  # for good, once it has a byte that is not UTF-8. The deadline still holds.
            self.last_progress = time.monotonic()
            return
        self._next_fetch = time.monotonic() + min(30, len(text) / LOG_CHARACTERS_PER_S)
        new = text[self._seen : len(text) if self.has_ended else text.rfind("\n") + 1]
        self._seen += len(new)
        self.append(redact(new))
        for line in new.split("\n"):
            self.roster.read(line)
            if progress := parse_progress(line):
                self.last_progress, self.last_text = time.monotonic(), progress.text or self.last_text
                if progress.text:
                    self.roster.forget_stacks()
                if progress.fraction is not None:
                    self._expect_end(progress.fraction)
                self._on_progress(progress)

    def _expect_end(self, fraction: float) -> None:
        now = time.monotonic()
        then, first = self._first_fraction = self._first_fraction or (now, fraction)
        self.expected_end = now + (now - then) * (1 - fraction) / (fraction - first) if fraction > first else 0

    def append(self, text: str) -> None:
        # A full disk costs the log, and not the stage.
        with contextlib.suppress(OSError), self._file.open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)


def _run(api: JobsApi, spec: JobSpec, log: _Log, stall_s: float, project: Project | None) -> StageResult:
    folder, job_id = spec.context.job_folder, spec.context.job_id
    command = api.command("nighttrain.cluster.job", folder.uri, *filter(None, [folder.endpoint]))
    api.stop_all(STOP_TIMEOUT_S)  # a try that we lost touch with may still hold the GPUs
    patiently(lambda: (folder / "spec.json").write_bytes(spec.model_dump_json(indent=2).encode()))
    # Ray would fold our progress lines into one, since they differ only in their numbers.
    api.submit(job_id, f"RAY_DEDUP_LOGS=0 {command}", runtime_env(api, project))
    last_word = _follow(api, job_id, log, spec.timeout_s, stall_s)
    try:
        return StageResult.model_validate_json(patiently((folder / "result.json").read_bytes))
    except FileNotFoundError:
        first, *rest = last_word.strip().splitlines() or ["Ray gave no reason"]
        raise InfrastructureError(f"the job ended without a result: {' '.join([first, *rest[-1:]])[:600]}") from None


def _follow(api: JobsApi, job_id: str, log: _Log, timeout_s: float, stall_s: float) -> str:
    """Returns Ray's last word on the job once it has ended."""
    started = last_answer = time.monotonic()
    while True:
        try:
            state, message = api.status(job_id)
        except InfrastructureError as error:
            if time.monotonic() - last_answer > SILENT_HEAD_S:
                raise _HeadLost(str(error)) from error
        else:
            last_answer, log.has_ended = time.monotonic(), state in ENDED
            log.read_on()
            if log.has_ended:
                return message
            if last_answer - started > timeout_s:
                raise _Overdue(f"the stage missed its deadline; it was at: {log.last_text}")
            if last_answer - log.last_progress > stall_s:
                raise _Overdue(f"no progress for {stall_s:g} s (deadlines.stall_s) after: {log.last_text}")
        # Answering takes the head CPU time, which a rehearsal's benchmarks need. So ask often only near the end.
        time.sleep(min(max((log.expected_end - time.monotonic()) / 2, POLL_S), SLOWEST_POLL_S))


def _explain(error: _Overdue, api: JobsApi, roster: Roster) -> Failure:
    demand = unmet_demand(api)
    waiting = f". No node offers what it waits for: {'; '.join(demand[:3])}" if demand else ""
    silent = next(iter(roster.silent()), None)
    return Failure(kind=error.kind, message=f"{error}{waiting}", frames=roster.stacks(), rank=silent)
