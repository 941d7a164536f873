"""Keeps storage from growing every night. Records stay, and so does any file that we did not write."""

import contextlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from nighttrain.common.home import home
from nighttrain.results.alerts.open_alerts import accepted_ids, open_alerts_of
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.end_markers import EndMarker, end_markers, partial_runs
from nighttrain.results.history import History
from nighttrain.results.series import setting
from nighttrain.results.settings import RetentionSettings
from nighttrain.storage import Location

PIN = "keep"
CHECKPOINT_SETTINGS = ("train.weights", "validation.checkpoint")
_RAYS_OWN = r"(checkpoint_manager_snapshot\.json|\.validate_storage_marker)"
_OF_A_CHECKPOINT = r"(state\.pt|__\d+_\d\.distcp|\.metadata|(manifest|pruned|damaged|validation)\.json)"
_OURS = re.compile(
    "|".join(
        [
            r"attempts/\d+/logs/[\w-]+-\d+-\d+\.log",
            r"attempts/\d+/data/((catalog|corpus|tokens)\.json|(train|val|test)\.parquet|\d+-(train|val)-\d+\.tokens)",
            rf"attempts/\d+/jobs/[^/]+/(spec\.json|result\.json|links\.parquet|ray[^/]*/{_RAYS_OWN})",
            r"checkpoints/jobs/.+",  # the folders that the user's jobs are given for theirs
            rf"checkpoints/([^/]+/){{1,2}}({_RAYS_OWN}|step-\d+/{_OF_A_CHECKPOINT})",
        ]
    )
)


def prune_old_runs(
    storage: Location, deployment: str, settings: RetentionSettings, busy: set[str], named: Iterable[str | None] = ()
) -> list[str]:
    """Returns the pruned. `named` are the paths that current settings name: a run that holds one is spared."""
    history, ends = History(storage), end_markers(storage, deployment)
    old = _old_runs(history, deployment, ends, settings.keep_runs) if settings.keep_runs else []
    old = [run_id for run_id in old if run_id not in busy and not (run_folder(storage, run_id) / PIN).exists()]
    if not old:
        return []
    accepted = accepted_ids(storage)
    last_good = {alert.last_good_run for alert in open_alerts_of(history, deployment) if alert.id not in accepted}
    kept = {end.run_id for folder in (storage / "retained").children() for end in end_markers(storage, folder.name)}
    paths = {*named, *(path for run_id in (kept | busy) - set(old) for path in _named_by(history, run_id))}
    pruned = []
    for run_id in old:  # newest first, since a run that is spared may name an older one
        if run_id in last_good or any(path and _holds(run_folder(storage, run_id), path) for path in paths):
            paths.update(_named_by(history, run_id))
        else:
            pruned.append(run_id)
    for run_id in pruned:
        _prune(run_folder(storage, run_id))
        shutil.rmtree(home() / "logs" / run_id, ignore_errors=True)
        for end in ends:
            if end.run_id == run_id:
                end.file.delete_file()
    return pruned


def _old_runs(history: History, deployment: str, ends: list[EndMarker], keep_runs: int) -> list[str]:
    """Each kind of run is counted apart, so that trials cannot crowd out the nightlies, and keeps its newest pass."""
    run_ids, partial = list(dict.fromkeys(end.run_id for end in ends)), partial_runs(ends)
    counts, has_passed, old = Counter[tuple[bool, ...]](), set(), []
    # A record that is damaged, or from a newer nighttrain, reads as None, and its run is left alone.
    for run_id, record in zip(run_ids, history.map(history.read, run_ids), strict=True):
        if record is None or record.name != deployment:  # team/weekly and team-weekly share their markers' folder
            continue
        kind = (record.emulated, bool(record.cluster), record.has_generated_data, run_id in partial)
        counts[kind] += 1
        if record.status == "completed" and not record.regressed and kind not in has_passed:
            has_passed.add(kind)
        elif counts[kind] > keep_runs:
            old.append(run_id)
    return old


def _named_by(history: History, run_id: str) -> list[str | None]:
    record = history.read(run_id)
    return [setting(record, key) for key in CHECKPOINT_SETTINGS] if record else []


def _holds(run: Location, path: str) -> bool:
    """By the run's id, since another machine may mount the storage elsewhere. A link counts for where it leads."""
    return run.name in (*Path(path).parts, *Path(os.path.realpath(path)).parts)


def _prune(run: Location) -> None:
    attempts = [attempt.folder for attempt in Attempt.all_of(run)]
    for attempt in attempts:
        (attempt / "report.html").delete_file()
    for folder in [run / "checkpoints", *(attempt / name for attempt in attempts for name in ("logs", "data", "jobs"))]:
        files = folder.files()
        listed = {file for manifest in files if manifest.name == "manifest.json" for file in _listed_in(manifest)}
        listed |= {file for file in files if _OURS.fullmatch(file.uri.removeprefix(f"{run.uri}/"))}
        ours = [file for file in files if file in listed and _is_inside(file, run)]
        # Manifests go first, so that no moment shows a whole checkpoint that is not.
        for file in sorted(ours, key=lambda file: file.name != "manifest.json"):
            file.delete_file()
        if len(ours) == len(files) and _is_inside(folder, run):
            folder.delete_folder()


def _listed_in(manifest: Location) -> list[Location]:
    """What the user's own checkpoint function wrote is part of the checkpoint."""
    folder = manifest.model_copy(update={"uri": manifest.uri.rpartition("/")[0]})
    with contextlib.suppress(ValueError, KeyError, TypeError, FileNotFoundError):
        return [folder / name for name in json.loads(manifest.read_bytes())["files"]] if "/step-" in folder.uri else []
    return []


def _is_inside(file: Location, run: Location) -> bool:
    """A link that someone left may lead anywhere."""
    return file.is_s3 or Path(file.path).resolve() == Path(run.path).resolve() / Path(file.path).relative_to(run.path)
