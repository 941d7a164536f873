"""An empty file for each attempt that has ended and is not yet pruned. Its name says all, so one listing finds them."""

from typing import NamedTuple

from nighttrain.record import RunRecord
from nighttrain.results.history import History
from nighttrain.storage import Location


class EndMarker(NamedTuple):
    outcome: str
    """The run's status, or `partial` if it passed with only some of its deployment's stages."""
    run_id: str
    file: Location


def mark_ended(record: RunRecord, storage: Location, outcome: str) -> None:
    ended = record.started_at.timestamp() + record.seconds
    (_folder(storage, record.name) / f"{ended:014.3f}_{outcome}_{record.run_id}").write_bytes(b"")


def end_markers(storage: Location, deployment: str) -> list[EndMarker]:
    """Newest first."""
    named = ((file.name.split("_", 2), file) for file in reversed(_folder(storage, deployment).children()))
    return [EndMarker(parts[1], parts[2], file) for parts, file in named if len(parts) == 3]


def partial_runs(markers: list[EndMarker]) -> set[str]:
    outcomes = {marker.run_id: marker.outcome for marker in reversed(markers)}  # the last attempt wins
    return {run_id for run_id, outcome in outcomes.items() if outcome == "partial"}


def follows_a_failure(record: RunRecord, storage: Location) -> bool:
    """Whether the last whole run like it failed. A rehearsal is unlike a real run, and a refused run is like either."""
    history = History(storage)
    for marker in end_markers(storage, record.name):
        if marker.outcome in ("cancelled", "partial"):
            continue
        other = history.read(marker.run_id)
        if other is None or (other.name == record.name and (other.emulated == record.emulated or not other.cluster)):
            return marker.outcome in ("failed", "crashed")
    return False


def _folder(storage: Location, deployment: str) -> Location:
    return storage / "retained" / deployment.replace("/", "-")
