"""The frame of every run: the check before its stages; the judge, the teardown and the record after, come what may."""

import contextlib
import signal
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import allow_failure, get_run_logger
from prefect.runtime import flow_run

from nighttrain.common.redaction import redact
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.flows.cancellation import tell_engine_if_cancelled
from nighttrain.record import Failure, RunRecord
from nighttrain.results.summary import summary_text, what_went_wrong
from nighttrain.tasks import artifacts
from nighttrain.tasks.admission import taking_turns
from nighttrain.tasks.closing import notify, prune, queue_notice, store_record
from nighttrain.tasks.context import RunContext
from nighttrain.tasks.dead_runs import close_dead_runs
from nighttrain.tasks.judging import judge
from nighttrain.tasks.lifecycle import check, plan_unattended, teardown
from nighttrain.tasks.listener import Listener
from nighttrain.tasks.steps import StepFailed

FLUSH_S = 20
HURRIED_FLUSH_S = 5  # Prefect kills a cancelled flow after 30 s

_is_in_a_run = ContextVar("is in a run", default=False)
_runs_opened: Counter[tuple[str, int]] = Counter()


class RunFailed(Exception):
    def __init__(self, record: RunRecord) -> None:
        super().__init__(record)
        self.record = record

    def __str__(self) -> str:
        return what_went_wrong(self.record)


class RunRegressed(RunFailed):
    """Its stages passed, but a regression or a broken limit is open."""


def open_run(
    name: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    stages: Sequence[str] = (),
    rerun: str | None = None,
    config: str | Path | None = None,
    project: str | Path = ".",
) -> contextlib.AbstractContextManager[RunContext]:
    """A run inside a flow of your own, with a history under `name`. It raises RunFailed unless it ends green.

    The `stages` are checked before a cluster is paid for; any other, when it is called.
    """
    folder, file = Path(project).absolute(), Path(config) if config else None
    return running(Request(name, folder, file, overrides or {}, rerun=rerun, own_stages=stages))


@contextlib.contextmanager
def running(request: Request, plan: Plan | None = None, listener: Listener | None = None) -> Iterator[RunContext]:
    """A caller that has just made the `plan` saves the check from listing a large data set again."""
    run = RunContext(_new_run_id(), request, listener)
    is_interrupted, token = False, _is_in_a_run.set(True)
    try:
        with taking_turns(run) as has_waited:
            for sentence in close_dead_runs():
                run.say(sentence)
            check(run, (lambda _: plan) if plan and not has_waited else plan_unattended)
            with torn_down(run), _judged(run):
                yield run
    except StepFailed:
        pass  # the record has it
    except Exception as error:
        run.fail("the flow", Failure.of(error, "check" if request.own_stages is None else "user code"))
        raise
    except BaseException:  # Ctrl-C, SIGTERM, or Cancel in the UI
        is_interrupted = True
        raise
    finally:
        _is_in_a_run.reset(token)
        with undisturbed():
            _close(run, is_interrupted)
            if is_interrupted and listener is None:
                tell_engine_if_cancelled()
    if run.record.status != "completed":
        raise RunFailed(run.record)
    if run.record.regressed:
        raise RunRegressed(run.record)


def _new_run_id() -> str:
    """The flow run's. Further runs in one flow get ids of their own, which a Retry finds again."""
    flow_run_id = flow_run.get_id()
    if flow_run_id is None or _is_in_a_run.get():
        raise InputError("open_run must be called inside a Prefect flow, and cannot be nested in another open_run")
    this_try = flow_run_id, flow_run.get_run_count()
    earlier = _runs_opened[this_try]
    _runs_opened[this_try] += 1
    return str(uuid.uuid5(uuid.UUID(flow_run_id), str(earlier))) if earlier else flow_run_id


@contextlib.contextmanager
def _judged(run: RunContext) -> Iterator[None]:
    """What was measured before a failure is judged too."""
    try:
        yield
    except Exception:
        if run.ended_stages:
            judge(run, run.record.stages, return_state=True)
        raise
    judge(run, run.record.stages)


@contextlib.contextmanager
def torn_down(run: RunContext) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):  # Prefect may kill a cancelled flow sooner than a cloud lets go
            with undisturbed(), contextlib.suppress(InfrastructureError):
                run.lease.update(unstored=run.record.model_copy(update={"status": "cancelled"}))
        raise
    finally:
        run.is_closing = True
        with undisturbed():
            run.last_step = teardown(run, return_state=True, wait_for=[run.record.verdict])


def _close(run: RunContext, is_interrupted: bool) -> None:
    record = run.record
    has_passed = not record.failure and all(stage.status == "completed" for stage in record.stages)
    if is_interrupted and not record.failure:
        record.status = "cancelled"
    else:
        record.status = "completed" if has_passed else "failed"
    if run.has_begun:
        record.warnings += run.trackers.close(has_passed and not record.regressed, hurry=is_interrupted)
    record.warnings = [redact(warning) for warning in record.warnings + run.troubles]
    record.seconds = (datetime.now(UTC) - record.started_at).total_seconds()

    stored = store_record(run, return_state=True, wait_for=[allow_failure(run.last_step)])
    is_kept_here = run.has_begun and not stored.is_completed()
    if is_kept_here:
        record.status = "failed"
        run.links = [f"Record: {run.lease.file}, until the next run can put it in storage"]
        with contextlib.suppress(InfrastructureError):  # the notice must go out even so
            run.lease.update(unstored=record)
    outbox = queue_notice(run) if run.request.is_in_history else None
    if not is_kept_here:
        run.lease.release_flow_run()
    get_run_logger().info("%s", "\n".join([summary_text(record), "", *run.links]))
    if run.listener:
        run.listener.recorded(record, run.links)
    if record.status != "cancelled":
        notified = notify(run, outbox, return_state=True, wait_for=[allow_failure(stored)]) if outbox else stored
        if run.has_begun and not is_interrupted:
            prune(run, return_state=True, wait_for=[allow_failure(notified)])
    artifacts.flush(HURRIED_FLUSH_S if is_interrupted else FLUSH_S)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave a cluster behind."""
    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handlers = {number: signal.signal(number, lambda *_: None) for number in signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
