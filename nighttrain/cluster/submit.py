"""Runs one stage as a Ray job, follows it, and comes back with its result whatever happens."""

import contextlib
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nighttrain.cluster.jobs_api import ENDED, JobsApi
from nighttrain.cluster.spec import JobSpec
from nighttrain.errors import InfrastructureError, NighttrainError
from nighttrain.progress import Progress, parse_progress
from nighttrain.record import Failure, StageResult

POLL_S = 1
LOG_CHARACTERS_PER_S = 200_000  # the API returns the whole log each time, so a long one is fetched less often
SILENT_HEAD_S = 20


def run_job(
    api: JobsApi,
    spec: JobSpec,
    *,
    log_file: Path,
    timeout_s: float,
    stall_s: float,
    on_progress: Callable[[Progress], None],
    runtime_env: dict[str, Any] | None = None,
) -> StageResult:
    folder, job_id = spec.context.job_folder, spec.context.job_id
    log = _Log(api, job_id, log_file, on_progress)
    command = [api.python, "-m", "nighttrain.cluster.job", folder.uri, *filter(None, [folder.endpoint])]
    ended = False
    try:
        (folder / "spec.json").write_bytes(spec.model_dump_json(indent=2).encode())
        # Ray would fold our progress lines into one, since they differ only in their numbers.
        api.submit(job_id, f"RAY_DEDUP_LOGS=0 {shlex.join(command)}", runtime_env or {})
        last_word = _follow(api, job_id, log, timeout_s, stall_s)
        ended = True
        try:
            return StageResult.model_validate_json((folder / "result.json").read_bytes())
        except FileNotFoundError:
            raise InfrastructureError(f"the job ended without a result: {last_word.strip()[-1000:]}") from None
    except NighttrainError as error:
        return StageResult(name=spec.stage, failure=Failure(kind=error.kind, message=str(error)))
    finally:
        if not ended:
            with contextlib.suppress(InfrastructureError):
                api.stop(job_id)


class _Log:
    def __init__(self, api: JobsApi, job_id: str, file: Path, on_progress: Callable[[Progress], None]) -> None:
        self._api, self._job_id, self._file, self._on_progress = api, job_id, file, on_progress
        self._seen = 0
        self._next_fetch = 0.0
        self.last_progress = time.monotonic()
        self.last_text = "starting"
        file.parent.mkdir(parents=True, exist_ok=True)

    def read_on(self, final: bool) -> None:
        if time.monotonic() < self._next_fetch and not final:
            return
        text = self._api.logs(self._job_id)
        self._next_fetch = time.monotonic() + min(30, len(text) / LOG_CHARACTERS_PER_S)
        new = text[self._seen : len(text) if final else text.rfind("\n") + 1]
        self._seen += len(new)
        with self._file.open("a", encoding="utf-8", errors="replace") as file:
            file.write(new)
        for progress in filter(None, map(parse_progress, new.split("\n"))):
            self.last_progress = time.monotonic()
            self.last_text = progress.text or self.last_text
            self._on_progress(progress)


def _follow(api: JobsApi, job_id: str, log: _Log, timeout_s: float, stall_s: float) -> str:
    """Returns Ray's last word on the job once it has ended."""
    started = last_answer = time.monotonic()
    while True:
        try:
            state, message = api.status(job_id)
            log.read_on(final=state in ENDED)
            if state in ENDED:
                return message
            last_answer = time.monotonic()
        except InfrastructureError:
            if time.monotonic() - last_answer > SILENT_HEAD_S:
                raise
        if time.monotonic() - started > timeout_s:
            raise InfrastructureError(f"the stage missed its deadline; it was at: {log.last_text}")
        if time.monotonic() - log.last_progress > stall_s:
            raise InfrastructureError(f"no progress for {stall_s:g} s (deadlines.stall_s) after: {log.last_text}")
        time.sleep(POLL_S)
