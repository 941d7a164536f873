"""What follows the teardown: the record, the report, the notifications and the pruning."""

import contextlib
import logging
from collections.abc import Iterator

from nighttrain.cluster.lease import cluster_leases
from nighttrain.common.redaction import redact
from nighttrain.configs.loader import texts_in_file
from nighttrain.configs.preset import NIGHTLY
from nighttrain.record import RunRecord
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.end_markers import follows_a_failure, mark_ended
from nighttrain.results.history import remember
from nighttrain.results.incidents import solved
from nighttrain.results.notice import notice_of
from nighttrain.results.report import markdown, render_markdown
from nighttrain.results.retention import CHECKPOINT_SETTINGS, prune_old_runs
from nighttrain.storage import retry
from nighttrain.tasks.artifacts import publish_report, publish_run
from nighttrain.tasks.channels import ping
from nighttrain.tasks.context import RunContext
from nighttrain.tasks.links import has_ui, report_url
from nighttrain.tasks.notifications import Outbox
from nighttrain.tasks.reports import is_whole, store_report
from nighttrain.tasks.steps import one_try, step_task, vital_step

log = logging.getLogger("prefect.nighttrain")


@step_task("record")
def store_record(run: RunContext) -> RunRecord:
    """Stores the run's record and its report, and shows them in the UI. Even a refused run has a record."""
    record = run.record
    with vital_step(run, "record"):
        attempt = run.attempt if run.has_begun else Attempt.next_of(run_folder(run.results, run.id))
        record.attempt = attempt.number
        attempt.fill_unreached(record)
        if run.has_begun:
            record.links |= run.trackers.links()
        else:
            attempt.fill_conditions(record)
        retry(lambda: attempt.write_end(record))
        run.links = [f"Record: {attempt.record_file}"]
        with _dispensable(run, "The run was not indexed"):
            run.follows_a_failure = follows_a_failure(record, run.storage)
            is_partial = record.status == "completed" and not is_whole(record, run.settings)
            mark_ended(record, run.results, "partial" if is_partial else record.status)
            remember(record, run.results)
        if record.status != "cancelled":  # Prefect soon kills a cancelled flow, and `nighttrain report` works later too
            with _dispensable(run, "The report was not written"):
                _show_report(run)
        publish_run(record, run.links)
    return record


def _show_report(run: RunContext) -> None:
    """Where no address opens the report, the Prefect UI gets its text."""
    record = run.record
    file = store_report(record, run.storage, run.settings, not run.has_begun, run.results)
    run.report_url = url = report_url(file)
    run.links.insert(0, f"Report: {url or file}")
    if has_ui():
        text = markdown.link("Open the report", url) if url else render_markdown(record, run.storage)
        name = run.settings.project.deployed_name(record.name)
        publish_report(record, f"{name} {run.request.results_folder}", text)


def queue_notice(run: RunContext) -> Outbox:
    """Queues the run's notice, and the end of the incidents that it solved. Even a kill cannot lose them then."""
    outbox = Outbox(run.storage, run.record.name, run.settings.notify)
    links = ({"Report": run.report_url} if run.report_url else {}) | run.record.links
    whole = is_whole(run.record, run.settings)
    if notice := notice_of(run.record, run.follows_a_failure and whole, links, run.troubles):
        outbox.put(notice)
    outbox.resolve(lambda keys: solved(keys, run.record, run.storage, whole, run.troubles))
    return outbox


@step_task()
def notify(run: RunContext, outbox: Outbox) -> None:
    """Sends this run's notice and those that earlier runs could not, and pings the monitor if the nightly is green."""
    with one_try(run, "notify"):
        troubles, record = outbox.deliver(), run.record
        is_green = record.status == "completed" and not record.regressed
        if record.name == NIGHTLY and is_green and is_whole(record, run.settings):
            troubles += ping(run.settings.notify)
        for trouble in troubles:
            run.say(f"Warning: {trouble}")


@step_task()
def prune(run: RunContext) -> None:
    """Deletes the checkpoints and logs of old runs."""
    with one_try(run, "prune"), _dispensable(run, "Old runs were not pruned"):
        busy = {lease.run_id for lease in cluster_leases(run.storage)}
        named = texts_in_file(run.request, CHECKPOINT_SETTINGS)
        if pruned := prune_old_runs(run.results, run.record.name, run.settings.retention, busy, named):
            run.say(f"Pruned the checkpoints and logs of {len(pruned)} old runs (retention.keep_runs). Records stay.")


@contextlib.contextmanager
def _dispensable(run: RunContext, loss: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(loss, exc_info=True)
        run.say(redact(f"Warning: {loss}: {error}"))
