"""The frame of every flow: check and provision before its stages; teardown and the record after, come what may."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar

from prefect import Task, get_run_logger
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from pydantic_core import to_jsonable_python

from nighttrain.configs.loader import Request, load_settings
from nighttrain.configs.plan import all_stages
from nighttrain.configs.preset import find_preset
from nighttrain.errors import InfrastructureError
from nighttrain.record import Failure, StageResult
from nighttrain.redaction import redact
from nighttrain.results.claims import Claim
from nighttrain.results.summary import duration, summary_text
from nighttrain.tasks import artifacts, closing, judging, lifecycle
from nighttrain.tasks.admission import taking_turns
from nighttrain.tasks.dead_runs import close_dead_runs
from nighttrain.tasks.listener import listener, say
from nighttrain.tasks.run import Run, blank_record
from nighttrain.tasks.steps import RunFailed, failure_in, run_step

T = TypeVar("T")
CLOSING_DEADLINE_S = 300
FLUSH_S = 20
HURRIED_FLUSH_S = 5  # Prefect kills a cancelled flow after 30 s


class Night:
    def __init__(self, request: Request, claim: Claim) -> None:
        self._request, self._claim, self.settings = request, claim, load_settings(request)
        self._last: State[Any] | None = None
        self._run: Run | None = None
        self._all_stages = all_stages(find_preset(request.name), self.settings)
        asked = [name for name in self._all_stages if name in request.only] or self._all_stages
        # Until the check has passed, this is all that there is to record.
        self.record = blank_record(claim.flow_run_id, request, self.settings, asked)

    def begin(self) -> None:
        if checked := self._passes(lifecycle.check, self._request, self.settings.deadlines.check_s):
            self._run = run = checked.result()
            self.record, claim = run.record, self._claim
            claim.storage, claim.run_folder, claim.attempt = run.storage, run.attempt.run_folder, run.attempt.number
            claim.save()
            self._passes(lifecycle.provision, run, run.seconds_left("provision"))
        if self.record.failure:
            raise RunFailed(self.record)

    def stage(self, task: Task[[Run], None], needs: str | None = None) -> None:
        """A stage that fails blocks only those that `need` it."""
        run, name = self._run, task.name
        assert run is not None
        if name not in run.plan.stages:
            return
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
        is_earlier = result.status == "completed" and not run.tries[name]
        outcome = "passed in an earlier attempt" if is_earlier else f"{result.status} in {duration(result.seconds)}"
        say(f"{name} {outcome}")
        try:
            run.attempt.write_stage(result, run.inputs.get(name, ""))
        except InfrastructureError as error:  # the record holds it too, and storage may be back by then
            self.record.warnings.append(str(error))

    def judge(self) -> None:
        assert self._run is not None
        state = self._step(judging.judge, self._run, self._run.seconds_left("judge"))
        if not state.is_completed():
            self._run.troubles.append(f"The run was not compared with its history: {failure_in(state).message}")

    def tear_down(self) -> None:
        if self._run and _is_interruption(sys.exception()):
            # Prefect kills a cancelled flow after 30 s, which may be less than a cloud takes.
            self._claim.unstored = self.record.model_copy(update={"status": "cancelled"})
            with contextlib.suppress(InfrastructureError):
                self._claim.save()
        if self._run:
            self._passes(lifecycle.teardown, self._run, CLOSING_DEADLINE_S)

    def close(self, interrupted: bool) -> None:
        record = self.record
        passed = not record.failure and all(stage.status == "completed" for stage in record.stages)
        record.status = "cancelled" if interrupted and not record.failure else "completed" if passed else "failed"
        record.warnings += self._run.trackers.close(passed, hurry=interrupted) if self._run else []
        record.seconds = (datetime.now(UTC) - record.started_at).total_seconds()
        is_partial = not {stage.name for stage in record.stages} >= {*self._all_stages}
        ending = closing.Ending(record, self.settings, self._run.attempt if self._run else None, is_partial)
        ending.troubles = self._run.troubles if self._run else []
        record.warnings = [*map(redact, record.warnings + ending.troubles)]
        if self._passes(closing.record, ending, CLOSING_DEADLINE_S) or not self._run:
            self._claim.release()
        else:
            record.status, self._claim.unstored = "failed", record
            self._claim.save()
            ending.links = [f"Record: {self._claim.file}, until the next run can put it in storage"]
        get_run_logger().info("%s", "\n".join([summary_text(record), "", *ending.links]))
        if watching := listener.get():
            watching.recorded(record, ending.links)
        if record.status != "cancelled":
            self._step(closing.notify, ending, CLOSING_DEADLINE_S)
        if self._run and not interrupted:
            self._step(closing.prune, ending, CLOSING_DEADLINE_S)
        artifacts.flush(HURRIED_FLUSH_S if interrupted else FLUSH_S)

    def fail(self, step: str, failure: Failure) -> None:
        earlier = f"{self.record.failure.message}; " if self.record.failure else ""
        self.record.failure = failure.model_copy(update={"message": f"{earlier}{step}: {failure.message}"})

    def _passes(self, task: Task[[T], Any], argument: T, deadline_s: float) -> State[Any] | None:
        state = self._step(task, argument, deadline_s)
        if not state.is_completed():
            self.fail(task.name, failure_in(state))
        return state if state.is_completed() else None

    def _step(self, task: Task[[T], Any], argument: T, deadline_s: float) -> State[Any]:
        retries = self.settings.deadlines.retries
        self._last = run_step(task, argument, deadline_s=deadline_s, retries=retries, after=self._last)
        return self._last


@contextlib.contextmanager
def night(request: Request) -> Iterator[Night]:
    """Raises RunFailed at the end unless every stage passed."""
    asked = to_jsonable_python({key: getattr(request, key) for key in ("name", "project", "config", "overrides")})
    claim = Claim(flow_run_id=str(flow_run.get_id()), flow_run_count=flow_run.get_run_count(), request=asked)
    tonight, interrupted = Night(request, claim), False
    claim.save()
    try:
        with taking_turns(tonight.settings) as has_waited:
            if has_waited:
                lifecycle.already_checked.set(None)
            for sentence in close_dead_runs():
                say(sentence)
            try:
                tonight.begin()
                yield tonight
                tonight.judge()
            finally:
                with _undisturbed():
                    tonight.tear_down()
    except RunFailed:
        raise
    except BaseException as error:
        if not (interrupted := _is_interruption(error)):
            tonight.fail("the flow", Failure.of(error, "check"))
        raise
    finally:
        with _undisturbed():
            tonight.close(interrupted)
    if tonight.record.status != "completed":
        raise RunFailed(tonight.record)


def _is_interruption(error: BaseException | None) -> bool:
    """Ctrl-C, SIGTERM, or Cancel in the UI."""
    return error is not None and not isinstance(error, Exception)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave a cluster behind."""
    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handlers = {number: signal.signal(number, lambda *_: None) for number in signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
