"""What follows the teardown: the record, the report, the notifications and the pruning."""

import contextlib
import logging
from collections.abc import Iterator

from prefect import task

from nighttrain.cluster.lease import our_leases
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import NIGHTLY
from nighttrain.record import RunRecord
from nighttrain.redaction import redact
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import remember
from nighttrain.results.notice import notice_of
from nighttrain.results.report import render_report
from nighttrain.results.retention import note_end, prune_old_runs, retained
from nighttrain.storage import retry
from nighttrain.tasks.artifacts import publish_run
from nighttrain.tasks.listener import say
from nighttrain.tasks.notifications import ping, send

log = logging.getLogger("prefect.nighttrain")


class Ending:
    """A run that is over, even one that its check refused, which has no attempt yet."""

    def __init__(self, record: RunRecord, settings: RunSettings, attempt: Attempt | None, is_partial: bool) -> None:
        self.record, self.settings, self.attempt, self.is_partial = record, settings, attempt, is_partial
        self.storage = settings.storage.location
        self.links: list[str] = []
        self.troubles: list[str] = []
        self.had_failed = False


@task(persist_result=False)
def record(ending: Ending) -> None:
    """Stores the run's record and its report, and shows them in the UI."""
    record = ending.record
    attempt = ending.attempt or Attempt.next_of(run_folder(ending.storage, record.run_id))
    record.attempt = attempt.number
    attempt.fill_unreached(record)
    if ending.attempt is None:
        attempt.fill_conditions(record)
    retry(lambda: attempt.write_end(record))
    ending.links = [f"Record: {attempt.record_file}"]
    with _dispensable("The run was not indexed"):
        outcomes = [end.outcome for end in retained(ending.storage, record.name)]
        ending.had_failed = (
            next((one for one in outcomes if one not in ("cancelled", "partial")), "completed") != "completed"
        )
        note_end(
            record, ending.storage, "partial" if ending.is_partial and record.status == "completed" else record.status
        )
        remember(record, ending.storage)
    if record.status != "cancelled":  # Prefect soon kills a cancelled flow, and `nighttrain report` works later too
        with _dispensable("The report was not written"):
            (attempt.folder / "report.html").write_bytes(render_report(record, ending.storage).encode())
            ending.links.insert(0, f"Report: {attempt.folder / 'report.html'}")
    publish_run(record, ending.links)


@task(persist_result=False)
def notify(ending: Ending) -> None:
    """Tells of a failure, a recovery or an alert, and pings the monitor if the whole nightly passed."""
    record, settings = ending.record, ending.settings.notify
    notice = notice_of(record, ending.had_failed and not ending.is_partial, ending.links, ending.troubles)
    troubles = send(notice, settings) if notice else []
    if (record.name, record.status, ending.is_partial) == (NIGHTLY, "completed", False):
        troubles += ping(settings)
    for trouble in troubles:
        say(f"Warning: {trouble}")


@task(persist_result=False)
def prune(ending: Ending) -> None:
    """Deletes the checkpoints and logs of old runs."""
    with _dispensable("Old runs were not pruned"):
        busy = {lease.run_id for lease in our_leases(ending.storage)}
        if pruned := prune_old_runs(ending.storage, ending.record.name, ending.settings.retention, busy):
            say(f"Pruned the checkpoints and logs of {len(pruned)} old runs (retention.keep_runs). Their records stay.")


@contextlib.contextmanager
def _dispensable(loss: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(loss, exc_info=True)
        say(redact(f"Warning: {loss}: {error}"))
