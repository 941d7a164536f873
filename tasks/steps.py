"""How every step is run: by a deadline, and again only after an infrastructure failure."""

import logging
import time
from typing import Any, TypeVar

from prefect import Task, allow_failure
from prefect.client.schemas.objects import State

from nighttrain.errors import NighttrainError
from nighttrain.record import Failure, RunRecord
from nighttrain.results.summary import outcome

T = TypeVar("T")

RETRY_DELAY_S = 2
# A step keeps its own deadline, and can say where it was. Prefect's, a little later, is for a call that blocks.
BACKSTOP_S = 45


class StageFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.kind} failure: {failure.message}")
        self.failure = failure


class RunFailed(Exception):
    def __init__(self, record: RunRecord) -> None:
        failures = [f"{stage.name}: {outcome(stage)}" for stage in record.stages if stage.failure]
        super().__init__("; ".join([*failures, *([record.failure.message] if record.failure else [])]))
        self.record = record


def _without_our_frames(entry: logging.LogRecord) -> bool:
    """A failure that explains itself needs no traceback of Prefect's, which would push the summary off the screen."""
    error = entry.exc_info[1] if entry.exc_info else None
    if isinstance(error, StageFailed | NighttrainError):
        entry.exc_info = entry.exc_text = None
    return not isinstance(error, RunFailed)


for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_without_our_frames)


def failure_in(state: State[Any]) -> Failure:
    error = state.data if isinstance(state.data, BaseException) else state.result(raise_on_failure=False)
    if isinstance(error, StageFailed):
        return error.failure
    if isinstance(error, TimeoutError):
        return Failure(kind="infrastructure", message="it missed its deadline, in a call that did not return")
    return Failure.of(error, "infrastructure" if isinstance(error, OSError) else "check")


def run_step(
    task: Task[[T], Any], argument: T, *, deadline_s: float, retries: int, after: State[Any] | None
) -> State[Any]:
    """The deadline covers all tries. The step follows `after` in the graph, whether that passed or not."""
    give_up_at = time.monotonic() + deadline_s - RETRY_DELAY_S

    def is_worth_retrying(_: object, __: object, state: State[Any]) -> bool:
        return failure_in(state).kind == "infrastructure" and time.monotonic() < give_up_at

    configured: Any = task.with_options(
        timeout_seconds=deadline_s + BACKSTOP_S,
        retries=retries,
        retry_delay_seconds=RETRY_DELAY_S,
        retry_condition_fn=is_worth_retrying,
    )
    state: State[Any] = configured(argument, return_state=True, wait_for=[allow_failure(after)] if after else None)
    return state
