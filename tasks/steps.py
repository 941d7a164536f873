"""What every task has in common: a deadline for all its tries, and a retry only after an infrastructure failure."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, Task
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled
from prefect.utilities.timeout import timeout

from nighttrain.configs.model import MOST_RETRIES
from nighttrain.record import Failure
from nighttrain.tasks.context import RunContext

RETRY_DELAY_S = 2
# A step keeps its own deadline, and can say where it was. This one, a little later, is for a call that blocks.
BACKSTOP_S = 45
INTERRUPTIONS = (KeyboardInterrupt, TerminationSignal)  # Ctrl-C; and SIGTERM, which Cancel in the UI sends

P = ParamSpec("P")
R = TypeVar("R")

_interruptions: ContextVar[list[BaseException]] = ContextVar("interruptions")


class StepFailed(Exception):
    def __init__(self, failure: Failure, is_retried: bool = False) -> None:
        super().__init__(failure, is_retried)
        self.failure, self.is_retried = failure, is_retried

    def __str__(self) -> str:
        return f"{self.failure.kind} failure: {self.failure.message}"

    __repr__ = __str__


def _is_retried(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, StepFailed) and state.data.is_retried


class _Step(Task[..., Any]):
    """Prefect calls any interrupted task Crashed. This one ends as Cancelled, and then passes the interruption on."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        held: list[BaseException] = []
        token = _interruptions.set(held)
        try:
            return super().__call__(*arguments, **options)
        finally:
            _interruptions.reset(token)
            if held:
                raise held[0]


def step_task(name: str | None = None, description: str | None = None) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Prefect's `@task`, with our retries."""

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        @functools.wraps(function)
        def interruptible(*arguments: P.args, **options: P.kwargs) -> R | State[Any]:
            try:
                return function(*arguments, **options)
            except INTERRUPTIONS as interruption:
                if (held := _interruptions.get(None)) is None:  # it was submitted, so no caller would pass it on
                    raise
                held.append(interruption)
                return Cancelled(message="The run was cancelled during this step.")

        step = _Step(
            interruptible,
            name=name,
            description=description,
            retries=MOST_RETRIES,  # and `deadlines.retries` ends them sooner
            retry_delay_seconds=RETRY_DELAY_S,
            retry_condition_fn=_is_retried,
            persist_result=False,  # a cached cluster has gone; a rerun takes the passed stages from storage
        )
        return cast(Task[P, R], step)

    return decorate


@contextlib.contextmanager
def one_try(run: RunContext, step: str) -> Iterator[None]:
    """Any failure leaves it as StepFailed."""
    run.tries[step] += 1
    try:
        with run.progress_log.during(step), timeout(max(run.seconds_left(step), 0) + BACKSTOP_S):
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
        return Failure(kind="infrastructure", message="the step missed its deadline while it was blocked in a call")
    return Failure.of(error, "infrastructure" if isinstance(error, OSError) else "check")
