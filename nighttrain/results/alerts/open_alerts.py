"""The alerts that are open now, and those whose new level has been accepted."""

from collections import Counter
from datetime import UTC, datetime

from nighttrain.common.run_ids import short_id
from nighttrain.common.verdict import Alert
from nighttrain.errors import InputError
from nighttrain.results.digest import Digest, digests
from nighttrain.results.end_markers import end_markers, partial_runs
from nighttrain.results.history import History
from nighttrain.results.series import short_digest
from nighttrain.results.stage_history import RUNS_SEARCHED
from nighttrain.storage import Location

RUNS_OF_A_KIND = 100
UNKNOWN = "unknown deployment"


def accepted_ids(storage: Location) -> set[str]:
    return {file.name.removesuffix(".json") for file in (storage / "accepted").children()}


def open_alerts(history: History) -> dict[str, list[Alert]]:
    """By deployment, with the latest runs that verified nothing."""
    accepted = accepted_ids(history.storage)
    runs, names = history.runs(), sorted({run.name for run in history.runs()})
    unlisted = sorted(history.damaged.keys() - {run.run_id for run in runs})
    found = {name: open_alerts_of(history, name) for name in names}
    found[UNKNOWN] = [_unverified(run_id, datetime.now(UTC), "cannot be read") for run_id in unlisted]
    found = {name: [alert for alert in its if alert.id not in accepted] for name, its in found.items()}
    return {name: its for name, its in found.items() if its}


def open_alerts_of(history: History, name: str) -> list[Alert]:
    """Accepted or not. Each set of conditions has its own: a good run on a laptop closes nothing on the cluster."""
    recent, counts = [], Counter[bool]()
    for digest in digests(history, history.runs(name)[:RUNS_SEARCHED]):
        counts[digest.emulated] += 1
        if counts[digest.emulated] <= RUNS_OF_A_KIND:  # rehearsals must not crowd out the real runs
            recent.append(digest)

    alerts = _unverified_runs(history, name, recent)
    conditions_judged, later_ids = set(), set[str]()
    limits_judged = set()  # a broken limit cannot be accepted, and its cure often changes the conditions
    for digest in recent:
        for stage in digest.stages:
            if digest.verdict is None or stage.status != "completed" or stage.conditions in conditions_judged:
                continue
            its = [alert for alert in digest.alerts if alert.stage == stage.name and alert.id not in later_ids]
            later_ids |= {alert.id for alert in its}
            if (stage.name, digest.emulated) in limits_judged:
                its = [alert for alert in its if alert.kind != "limit"]
            alerts += [alert for alert in its if alert.state == "open"]
            conditions_judged.add(stage.conditions)
            limits_judged.add((stage.name, digest.emulated))
    return alerts


def _unverified_runs(history: History, name: str, recent: list[Digest]) -> list[Alert]:
    """The latest whole run and the latest that reached real GPUs, unless they passed; and any since that is damaged."""
    partial = partial_runs(end_markers(history.storage, name))
    whole = [run for run in recent if run.status not in ("cancelled", "skipped") and run.run_id not in partial]
    real = [run for run in whole if not run.emulated and any(one.status != "skipped" for one in run.stages)]
    latest = {run.run_id: run for run in whole[:1] + real[:1]}
    since = min((run.started_at for run in latest.values()), default=datetime.min.replace(tzinfo=UTC))
    damaged = [run for run in history.runs(name) if run.run_id in history.damaged and run.started_at >= since]
    alerts = [_unverified(run.run_id, run.started_at, "cannot be read") for run in damaged]
    for run in latest.values():
        if run.status != "completed":
            what = "is still running, or was killed" if run.outcome == "unfinished" else run.status
            alerts.append(_unverified(run.run_id, run.started_at, what))
    return alerts


def _unverified(run_id: str, at: datetime, what: str) -> Alert:
    title = f"run {short_id(run_id)} {what}, so it may hide a regression"
    return Alert(
        id=short_digest(title), kind="unverified", title=title, first_bad_at=at, first_bad_run=run_id, raised_at=at
    )


def accept(histories: list[History], ids: list[str]) -> list[Alert]:
    """With no ids, all that can be. One file each, so that two people cannot overwrite each other."""
    found = [(alert, one.storage) for one in histories for its in open_alerts(one).values() for alert in its]
    alerts = [alert for alert, _ in found]
    chosen = [_named(alerts, one) for one in ids] or [alert for alert in alerts if alert.kind != "limit"]
    for alert, storage in found:
        if alert in chosen:
            note = f'{{"accepted_at": "{datetime.now(UTC).isoformat()}", "alert": {alert.model_dump_json()}}}'
            (storage / "accepted" / f"{alert.id}.json").write_bytes(note.encode())
    return chosen


def _named(alerts: list[Alert], start: str) -> Alert:
    found = [alert for alert in alerts if alert.id.startswith(start)]
    if len(found) != 1:
        raise InputError(f"{start!r} is not the id of one open alert. `nighttrain alerts` lists them.")
    if found[0].kind == "limit":
        raise InputError(f"alert {found[0].id} is a broken limit, which cannot be accepted. Change alerts.limits.")
    return found[0]
