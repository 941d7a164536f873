"""Ends the record of a run whose process did not."""

from nighttrain.record import Failure, RunRecord
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.end_markers import mark_ended
from nighttrain.storage import Location

KILLED = Failure(kind="infrastructure", message="the run's process was killed, or its machine went down")


def close_attempt(storage: Location, run_id: str, number: int, unstored: RunRecord | None) -> RunRecord | None:
    """Ends the attempt as crashed, with the stages that it finished.

    None if it had not begun, or if its record was only waiting for storage.
    """
    if not number:
        return None
    attempt = Attempt(run_folder(storage, run_id), number)
    if unstored:
        if not attempt.record_file.exists():
            attempt.write_end(unstored)
            mark_ended(unstored, storage, unstored.status)
        return None
    try:
        record = attempt.read()
    except FileNotFoundError:
        return None
    if not attempt.record_file.exists():
        ends = [stage.started_at.timestamp() + stage.seconds for stage in record.stages if stage.started_at]
        began = record.started_at.timestamp()
        record.failure, record.seconds = KILLED, max(0, max(ends, default=began) - began)
        attempt.write_end(record)
        mark_ended(record, storage, record.status)
    return record
