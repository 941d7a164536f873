"""Whether a run starts at all, and when it is its turn."""

import contextlib
import fcntl
import hashlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from prefect import State
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled

from nighttrain.configs.loader import Request, load_settings
from nighttrain.configs.model import RunSettings
from nighttrain.errors import InfrastructureError
from nighttrain.home import home
from nighttrain.results.summary import duration
from nighttrain.tasks.listener import say, show_progress


def scheduled_time() -> datetime | None:
    """When a schedule wanted this flow run. None for one that someone started."""
    context = FlowRunContext.get()
    current = context.flow_run if context else None
    return current.expected_start_time if current and current.auto_scheduled else None


def skip_if_too_late(request: Request) -> State[Any] | None:
    """Prefect starts a missed night however old it is. A Retry is wanted whenever it comes."""
    due, max_late_s = scheduled_time(), load_settings(request).schedule.max_late_s
    if (
        due is None
        or flow_run.get_run_count() > 1
        or (late_s := (datetime.now(UTC) - due).total_seconds()) <= max_late_s
    ):
        return None
    message = (
        f"Skipped the night of {due.astimezone(UTC):%Y-%m-%d %H:%M} UTC: it is {duration(late_s)} late, "
        f"and schedule.max_late_s allows {duration(max_late_s)}. No cluster was started."
    )
    say(message)
    return Cancelled(name="Skipped", message=message)


@contextlib.contextmanager
def taking_turns(settings: RunSettings) -> Iterator[bool]:
    """Yields whether it had to wait. It is a lock on a file, which a killed process cannot keep."""
    cluster = settings.cluster
    if not cluster.exclusive or cluster.provider == "aws":
        yield False
        return
    shared = "this machine" if cluster.provider == "local" else str(cluster.address)
    file = home() / "turns" / hashlib.sha256(shared.encode()).hexdigest()[:16]
    file.parent.mkdir(parents=True, exist_ok=True)
    began, has_said = time.monotonic(), False
    with file.open("w") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() - began > settings.deadlines.queue_s:
                raise InfrastructureError(f"another run has kept {shared} for over deadlines.queue_s")
            if not has_said:
                has_said = True
                say(f"Another run is using {shared}, so this one waits. To run both, set cluster.exclusive=false.")
            show_progress("queue", None, "waiting for another run")
            time.sleep(1)
        yield has_said
