"""What every task has in common: a deadline for all its tries, and a retry only after an infrastructure failure."""

import contextlib
from collections.abc import Iterator
from typing import Any

from prefect import State
from prefect.utilities.timeout import timeout

from nighttrain.configs.model import MOST_RETRIES
from nighttrain.record import Failure
from nighttrain.tasks.context import RunContext

RETRY_DELAY_S = 2
# A step keeps its own deadline, and can say where it was. This one, a little later, is for a call that blocks.
BACKSTOP_S = 45


class StepFailed(Exception):
    def __init__(self, failure: Failure, is_retried: bool = False) -> None:
        super().__init__(failure, is_retried)
        self.failure, self.is_retried = failure, is_retried

    def __str__(self) -> str:
        return f"{self.failure.kind} failure: {self.failure.message}"

    __repr__ = __str__


def _is_retried(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, StepFailed) and state.data.is_retried


RETRIES: dict[str, Any] = {
    "retries": MOST_RETRIES,  # and `deadlines.retries` ends them sooner
    "retry_delay_seconds": RETRY_DELAY_S,
    "retry_condition_fn": _is_retried,
    "persist_result": False,  # a cached cluster has gone; a rerun takes the passed stages from storage
}


@contextlib.contextmanager
def one_try(run: RunContext, step: str) -> Iterator[None]:
    """Any failure leaves it as StepFailed."""
    run.tries[step] += 1
    try:
        with timeout(max(run.seconds_left(step), 0) + BACKSTOP_S):
            yield
    except Exception as error:
        failure = _failure_of(error)
        has_room = run.tries[step] <= run.settings.deadlines.retries and run.seconds_left(step) > RETRY_DELAY_S
        raise StepFailed(failure, is_retried=has_room and failure.kind == "infrastructure") from None


@contextlib.contextmanager
def vital_step(run: RunContext, step: str) -> Iterator[None]:
    """One try of a step that is no stage, and without which the run cannot pass."""
    try:
        with one_try(run, step):
            yield
    except StepFailed as error:
        if not error.is_retried:
            run.fail(step, error.failure)
        raise


def _failure_of(error: Exception) -> Failure:
    if isinstance(error, StepFailed):
        return error.failure
    if isinstance(error, TimeoutError):
        return Failure(kind="infrastructure", message="it missed its deadline, in a call that did not return")
    return Failure.of(error, "infrastructure" if isinstance(error, OSError) else "check")
