"""When a problem that paged someone is over. Its key is one of these names, or the id of an alert."""

import contextlib
from collections.abc import Sequence, Set

from nighttrain.errors import NighttrainError
from nighttrain.record import RunRecord
from nighttrain.results.alerts.open_alerts import accepted_ids, open_alerts_of
from nighttrain.results.history import History
from nighttrain.storage import Location

FAILED = "failed"
REHEARSAL_FAILED = "rehearsal-failed"
REFUSED = "refused"
LEAKED_CLUSTER = "leaked-cluster"


def failure_key(record: RunRecord) -> str:
    """A rehearsal that passes says nothing about the real cluster, so their failures are kept apart."""
    if not record.cluster:
        return REFUSED
    return REHEARSAL_FAILED if record.emulated else FAILED


def solved(keys: Set[str], record: RunRecord, storage: Location, is_whole: bool, leaks: Sequence[str]) -> set[str]:
    """Those of the keys whose problems this run shows to be over. The run must be in storage already."""
    over = set()
    if record.status == "completed" and is_whole:
        over |= {REFUSED, failure_key(record)}
    if record.status == "completed" and not leaks:
        over.add(LEAKED_CLUSTER)
    if record.verdict and (alerts := keys - {FAILED, REHEARSAL_FAILED, REFUSED, LEAKED_CLUSTER}):
        with contextlib.suppress(NighttrainError):  # without the history, nothing is known to have recovered
            listed = [*open_alerts_of(History(storage), record.name), *record.verdict.alerts]
            over |= alerts - ({alert.id for alert in listed if alert.state == "open"} - accepted_ids(storage))
    return over & keys
