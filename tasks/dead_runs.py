"""Closes the runs whose process was killed. Nothing in Prefect would: they would stay Running for ever."""

import contextlib
import logging
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from nighttrain.cluster.lifecycle import reap
from nighttrain.configs.loader import Request
from nighttrain.errors import NighttrainError
from nighttrain.results.claims import KILLED, Claim
from nighttrain.results.notice import notice_of
from nighttrain.tasks.notifications import Outbox
from nighttrain.train.checkpoints.uploads import abort_uploads

log = logging.getLogger("prefect.nighttrain")


def close_dead_runs() -> list[str]:
    """Returns a sentence on each. What cannot be closed now is left for the next time."""
    said = []
    for claim in Claim.abandoned():
        try:
            said += (leaks := reap(claim.storage).failures)
            record = claim.close_attempt()
            if claim.run_folder:
                abort_uploads(claim.run_folder)
            _end_flow_run(claim)
        except Exception as error:
            said.append(f"Run {claim.flow_run_id} was killed, and could not be closed yet: {error}")
            continue
        if claim.release():
            what = "record was not yet in storage" if claim.unstored else "process had been killed"
            said.append(f"Closed run {claim.flow_run_id}, whose {what}.")
            if record and (notice := notice_of(record, had_failed=False, links=leaks)):
                with contextlib.suppress(NighttrainError):  # its settings may be gone
                    settings = _request(claim).settings
                    outbox = Outbox(settings.storage.location, record.name, settings.notify)
                    outbox.put(notice)
                    said += outbox.deliver()
    return said


def after_a_kill(**_: object) -> None:
    """Prefect calls this in the process that started the flow's."""
    for sentence in close_dead_runs():
        log.warning("%s", sentence)


def _end_flow_run(claim: Claim) -> None:
    with get_client(sync_client=True) as client, contextlib.suppress(ObjectNotFound):  # it may be another server's
        flow_run = client.read_flow_run(UUID(claim.flow_run_id))
        state = flow_run.state
        if state and (state.is_running() or state.is_cancelling()) and flow_run.run_count == claim.flow_run_count:
            client.set_flow_run_state(flow_run.id, Crashed(message=KILLED.message), force=True)


def _request(claim: Claim) -> Request:
    asked = claim.request
    project, config = Path(asked["project"]), asked["config"] and Path(asked["config"])
    return Request(asked["name"], project, config, asked["overrides"], own_stages=asked.get("own_stages"))
