"""Closes the runs whose process was killed. Nothing in Prefect would: they would stay Running for ever."""

import contextlib
import logging
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from nighttrain.cluster.lease import FlowRun, abandoned_runs
from nighttrain.cluster.teardown import reap
from nighttrain.configs.loader import Request
from nighttrain.configs.model import RunSettings
from nighttrain.errors import NighttrainError
from nighttrain.record import RunRecord
from nighttrain.results.attempts import run_folder
from nighttrain.results.notice import notice_of
from nighttrain.results.recovery import KILLED, close_attempt
from nighttrain.storage import Location
from nighttrain.tasks.links import report_url
from nighttrain.tasks.notifications import Outbox
from nighttrain.tasks.reports import store_report
from nighttrain.train.checkpoints.uploads import abort_uploads

log = logging.getLogger("prefect.nighttrain")


def close_dead_runs() -> list[str]:
    """Returns a sentence on each. What cannot be closed now is left for the next time."""
    said = []
    for lease in abandoned_runs():
        assert lease.flow_run
        folder = lease.flow_run.request.get("results_folder")
        results = lease.storage / folder if folder else lease.storage
        try:
            said += (leaks := reap(lease.storage).failures)
            record = close_attempt(results, lease.run_id, lease.attempt, lease.unstored)
            if lease.attempt:
                abort_uploads(run_folder(results, lease.run_id))
            _end_flow_run(lease.flow_run)
        except Exception as error:
            said.append(f"Run {lease.flow_run.id} was killed, and could not be closed yet: {error}")
            continue
        if lease.release_flow_run():
            what = "record was not yet in storage" if lease.unstored else "process had been killed"
            said.append(f"Closed run {lease.flow_run.id}, whose {what}.")
            if record and not folder:
                with contextlib.suppress(NighttrainError):  # its settings may be gone
                    said += _tell(record, lease.storage, _request(lease.flow_run).settings, leaks)
    return said


def _tell(record: RunRecord, storage: Location, settings: RunSettings, leaks: list[str]) -> list[str]:
    """Without a report of its own, a killed night would leave the one before it on show as the latest."""
    links = record.links
    try:
        if record.status != "cancelled" and (url := report_url(store_report(record, storage, settings))):
            links = {"Report": url} | links
    except Exception:
        log.warning("The report was not written", exc_info=True)
    if (notice := notice_of(record, had_failed=False, links=links, troubles=leaks)) is None:
        return []
    outbox = Outbox(settings.storage.location, record.name, settings.notify)
    outbox.put(notice)
    return outbox.deliver()


def after_a_kill(**_: object) -> None:
    """Prefect calls this in the process that started the flow's."""
    for sentence in close_dead_runs():
        log.warning("%s", sentence)


def _end_flow_run(held: FlowRun) -> None:
    with get_client(sync_client=True) as client, contextlib.suppress(ObjectNotFound):  # it may be another server's
        flow_run = client.read_flow_run(UUID(held.id))
        state = flow_run.state
        if state and (state.is_running() or state.is_cancelling()) and flow_run.run_count == held.count:
            client.set_flow_run_state(flow_run.id, Crashed(message=KILLED.message), force=True)


def _request(held: FlowRun) -> Request:
    asked = held.request
    project, config = Path(asked["project"]), asked["config"] and Path(asked["config"])
    return Request(asked["name"], project, config, asked["overrides"], own_stages=asked.get("own_stages"))
