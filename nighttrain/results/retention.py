"""Keeps storage from growing every night. Records stay, and so does any file that we did not write."""

import contextlib
import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from nighttrain.errors import InputError
from nighttrain.home import home
from nighttrain.record import RunRecord
from nighttrain.results.attempts import Attempt, read_run, run_folder
from nighttrain.settings import Settings
from nighttrain.storage import Location

PIN = "keep"
_RAYS_OWN = r"(checkpoint_manager_snapshot\.json|\.validate_storage_marker)"
_OURS = re.compile(
    "|".join(
        [
            r"attempts/\d+/(logs/[\w-]+-\d+-\d+\.log|data/(catalog\.json|(train|val|test)\.parquet))",
            rf"attempts/\d+/jobs/[^/]+/(spec\.json|result\.json|ray[^/]*/{_RAYS_OWN})",
            rf"checkpoints/([^/]+/){{1,2}}({_RAYS_OWN}|step-\d+/(state\.pt|(manifest|pruned|damaged|validation)\.json))",
        ]
    )
)


class RetentionSettings(Settings):
    keep_runs: int | None = Field(default=14, ge=1)
    """Runs of each deployment that keep their checkpoints, logs and report; null for all. Records always stay."""


class Retained(NamedTuple):
    """A run that has ended and is not yet pruned. Its marker's name says all, so that one listing finds them."""

    ended: str
    outcome: str
    run_id: str
    marker: Location


def note_end(record: RunRecord, storage: Location, outcome: str) -> None:
    ended = record.started_at.timestamp() + record.seconds
    (_markers(storage, record.name) / f"{ended:014.3f}_{outcome}_{record.run_id}").write_bytes(b"")


def retained(storage: Location, deployment: str) -> list[Retained]:
    """Newest first. A run appears once for each attempt."""
    named = ((marker.name.split("_", 2), marker) for marker in reversed(_markers(storage, deployment).children()))
    return [Retained(parts[0], parts[1], parts[2], marker) for parts, marker in named if len(parts) == 3]


def prune_old_runs(storage: Location, deployment: str, settings: RetentionSettings, busy: set[str]) -> list[str]:
    """Spares the newest runs, the newest that passed, those that are `busy`, and those pinned. Returns the pruned."""
    ends = retained(storage, deployment)
    runs = list(dict.fromkeys(end.run_id for end in ends))
    last_passed = next((end.run_id for end in ends if end.outcome == "completed"), None)
    old = runs[settings.keep_runs :] if settings.keep_runs else []
    pruned = [run for run in old if run not in {last_passed, *busy} and _may_prune(storage, run)]
    for run_id in pruned:
        _prune(run_folder(storage, run_id))
        shutil.rmtree(home() / "logs" / run_id, ignore_errors=True)
        for end in ends:
            if end.run_id == run_id:
                end.marker.delete_file()
    return pruned


def _may_prune(storage: Location, run_id: str) -> bool:
    with contextlib.suppress(InputError, FileNotFoundError):  # damaged, or from a newer nighttrain
        return bool(read_run(storage, run_id)) and not (run_folder(storage, run_id) / PIN).exists()
    return False


def _markers(storage: Location, deployment: str) -> Location:
    return storage / "retained" / deployment.replace("/", "-")


def _prune(run: Location) -> None:
    attempts = [attempt.folder for attempt in Attempt.all_of(run)]
    for attempt in attempts:
        (attempt / "report.html").delete_file()
    for folder in [run / "checkpoints", *(attempt / name for attempt in attempts for name in ("logs", "data", "jobs"))]:
        files = folder.files()
        listed = {file for manifest in files if manifest.name == "manifest.json" for file in _listed_in(manifest)}
        ours = [file for file in files if _is_inside(file, run) and (file in listed or _has_our_name(file, run))]
        # Manifests go first, so that no moment shows a whole checkpoint that is not.
        for file in sorted(ours, key=lambda file: file.name != "manifest.json"):
            file.delete_file()
        if len(ours) == len(files) and _is_inside(folder, run):
            folder.delete_folder()


def _has_our_name(file: Location, run: Location) -> bool:
    return bool(_OURS.fullmatch(file.uri.removeprefix(f"{run.uri}/")))


def _listed_in(manifest: Location) -> list[Location]:
    """What the user's own checkpoint function wrote is part of the checkpoint."""
    folder = manifest.model_copy(update={"uri": manifest.uri.rpartition("/")[0]})
    with contextlib.suppress(ValueError, KeyError, TypeError, FileNotFoundError):
        return [folder / name for name in json.loads(manifest.read_bytes())["files"]] if "/step-" in folder.uri else []
    return []


def _is_inside(file: Location, run: Location) -> bool:
    """A link that someone left may lead anywhere."""
    return file.is_s3 or Path(file.path).resolve() == Path(run.path).resolve() / Path(file.path).relative_to(run.path)
