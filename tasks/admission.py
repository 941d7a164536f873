"""Whether a run starts at all, and when it is its turn."""

import contextlib
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime

from filelock import FileLock, Timeout
from prefect.runtime import flow_run

from nighttrain.cluster.providers import provider_named
from nighttrain.common.home import home
from nighttrain.configs.model import ScheduleSettings
from nighttrain.errors import InfrastructureError
from nighttrain.results.summary import duration
from nighttrain.tasks.context import RunContext, scheduled_time


def why_too_late(schedule: ScheduleSettings) -> str | None:
    """Prefect starts a missed night however old it is. A Retry is wanted whenever it comes."""
    due = scheduled_time()
    if due is None or flow_run.get_run_count() > 1:
        return None
    late_s = (datetime.now(UTC) - due).total_seconds()
    if late_s <= schedule.max_late_s:
        return None
    return (
        f"Skipped the night of {due.astimezone(UTC):%Y-%m-%d %H:%M} UTC: it is {duration(late_s)} late, "
        f"and schedule.max_late_s allows {duration(schedule.max_late_s)}. No cluster was started."
    )


@contextlib.contextmanager
def taking_turns(run: RunContext, beside: RunContext | None = None) -> Iterator[bool]:
    """Yields whether it had to wait. It is a lock on a file, which a killed process cannot keep.

    `beside` is a run of this process, which has its turn already.
    """
    shared = _shared_hardware(run)
    if shared is None or (beside and _shared_hardware(beside) == shared):
        yield False
        return
    lock = FileLock(home() / "turns" / hashlib.sha256(shared.encode()).hexdigest()[:16])
    has_waited = not _acquire(lock, 0)
    if has_waited:
        run.say(f"Another run is using {shared}, so this run waits. To run both at once, set cluster.exclusive=false.")
        run.show_progress("queue", None, "waiting for another run")
        with run.progress_log.during("queue"):
            if not _acquire(lock, run.settings.deadlines.queue_s):
                waited = duration(run.settings.deadlines.queue_s)
                raise InfrastructureError(f"another run was still using {shared} after {waited} (deadlines.queue_s)")
    try:
        yield has_waited
    finally:
        lock.release()


def _shared_hardware(run: RunContext) -> str | None:
    cluster = run.settings.cluster
    return provider_named(cluster.provider).shared_hardware(cluster) if cluster.exclusive else None


def _acquire(lock: FileLock, timeout_s: float) -> bool:
    with contextlib.suppress(Timeout):
        lock.acquire(timeout_s, poll_interval=1)
    return lock.is_locked
