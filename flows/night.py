"""The frame of every flow: check and provision before its stages; teardown and the record after, come what may."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from prefect import Task, get_run_logger
from prefect.client.schemas.objects import State

from nighttrain.configs.loader import Request, load_settings
from nighttrain.errors import InfrastructureError
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.summary import duration, outcome, summary_text
from nighttrain.tasks import lifecycle
from nighttrain.tasks.listener import listener, say
from nighttrain.tasks.run import Run
from nighttrain.tasks.steps import failure_in, run_step

T = TypeVar("T")

CLOSING_DEADLINE_S = 120


class RunFailed(Exception):
    def __init__(self, record: RunRecord) -> None:
        failures = [f"{stage.name}: {outcome(stage)}" for stage in record.stages if stage.failure]
        super().__init__("; ".join([*failures, *([record.failure.message] if record.failure else [])]))
        self.record = record


class Night:
    def __init__(self, request: Request) -> None:
        self._deadlines = load_settings(request).deadlines
        self._last: State[Any] | None = None
        self._run: Run = self._step(lifecycle.check, request, self._deadlines.check_s).result()

    @property
    def record(self) -> RunRecord:
        return self._run.record

    def stage(self, task: Task[[Run], None], needs: str | None = None) -> None:
        """A stage that fails blocks only those that `need` it."""
        run, name = self._run, task.name
        if needs and self.record.stage(needs).status != "completed":
            run.set_result(StageResult(name=name, status="skipped", summary=f"it needs {needs}"))
            return
        try:
            state = self._step(task, run, run.seconds_left(name))
        except BaseException:
            run.set_result(
                StageResult(name=name, status="cancelled", seconds=run.seconds_in(name), summary="interrupted")
            )
            raise
        if not state.is_completed() and (failure := failure_in(state)) != self.record.stage(name).failure:
            run.set_result(StageResult(name=name, seconds=run.seconds_in(name), failure=failure))
        result = self.record.stage(name)
        say(f"{name} {result.status} in {duration(result.seconds)}")
        try:
            run.attempt.write_stage(result, run.inputs.get(name, ""))
        except InfrastructureError as error:  # the record holds it too, and storage may be back by then
            self.record.warnings.append(str(error))

    def provision(self) -> None:
        if not self._passes(lifecycle.provision, self._run.seconds_left("provision")):
            raise RunFailed(self.record)

    def close(self, interrupted: bool) -> None:
        run, record = self._run, self.record
        self._passes(lifecycle.teardown, CLOSING_DEADLINE_S)
        passed = not record.failure and all(stage.status == "completed" for stage in record.stages)
        record.status = "cancelled" if interrupted and not record.failure else "completed" if passed else "failed"
        record.warnings += run.trackers.close(passed, hurry=interrupted)
        record.seconds = (datetime.now(UTC) - record.started_at).total_seconds()
        if not self._passes(lifecycle.record, CLOSING_DEADLINE_S):
            record.status = "failed"
        get_run_logger().info("%s\n\nRecord: %s", summary_text(record), run.attempt.record_file)
        if watching := listener.get():
            watching.recorded(record, run.attempt.record_file)

    def _passes(self, task: Task[[Run], None], deadline_s: float) -> bool:
        state = self._step(task, self._run, deadline_s)
        if not state.is_completed():
            failure = failure_in(state)
            earlier = f"{self.record.failure.message}; " if self.record.failure else ""
            self.record.failure = failure.model_copy(update={"message": f"{earlier}{task.name}: {failure.message}"})
        return state.is_completed()

    def _step(self, task: Task[[T], Any], argument: T, deadline_s: float) -> State[Any]:
        self._last = run_step(task, argument, deadline_s=deadline_s, retries=self._deadlines.retries, after=self._last)
        return self._last


@contextlib.contextmanager
def night(name: str, config: str | None, project: str | None, overrides: dict[str, Any] | None) -> Iterator[Night]:
    """Raises RunFailed at the end unless every stage passed."""
    folder = Path(project or ".").absolute()
    tonight = Night(Request(name, folder, Path(config) if config else None, overrides or {}))
    interrupted = False
    try:
        tonight.provision()
        yield tonight
    except BaseException as error:
        interrupted = not isinstance(error, Exception)  # Ctrl-C, SIGTERM, or Cancel in the UI
        raise
    finally:
        with _undisturbed():
            tonight.close(interrupted)
    if tonight.record.status != "completed":
        raise RunFailed(tonight.record)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave a cluster behind."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: None) for number in signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
