"""The alerts that are open now, and those whose new level has been accepted."""

from datetime import UTC, datetime, timedelta

from nighttrain.errors import InputError
from nighttrain.results.alerts.absences import due_between, never_ran, scheduled_for
from nighttrain.results.cache import digests
from nighttrain.results.history import History
from nighttrain.storage import Location
from nighttrain.verdict import Alert

RUNS_SEARCHED = 100
GRACE = timedelta(hours=1)
"""A scheduled run may take this long to start."""


def accepted_ids(storage: Location) -> set[str]:
    return {file.name.removesuffix(".json") for file in (storage / "accepted").children()}


def open_alerts(history: History) -> dict[str, list[Alert]]:
    """By deployment. Each set of conditions has its own: a good run on a laptop closes nothing on the cluster."""
    accepted, found = accepted_ids(history.storage), {}
    for name in sorted({run.name for run in history.runs()}):
        latest: dict[str, list[Alert]] = {}
        limits_judged = set()  # a broken limit cannot be accepted, and its cure often changes the conditions
        for digest in digests(history, history.runs(name)[:RUNS_SEARCHED]):
            for stage in digest.stages if digest.verdict is not None else []:
                outdated = {"limit"} if (stage.name, digest.emulated) in limits_judged else set()
                its = [one for one in digest.open_alerts if one.stage == stage.name and one.kind not in outdated]
                latest.setdefault(stage.conditions, its)
                if stage.status == "completed":
                    limits_judged.add((stage.name, digest.emulated))
        if alerts := [alert for its in latest.values() for alert in its if alert.id not in accepted]:
            found[name] = alerts
    return found


def overdue(history: History, name: str, now: datetime) -> Alert | None:
    """If the scheduler has died, there is no run to say so."""
    scheduled = {}
    for record in history.records(history.runs(name)[:RUNS_SEARCHED]):
        if moment := scheduled_for(record):
            scheduled[moment] = record
            if record.attempt == 1:  # a retried run is listed by its retry, ahead of later nights
                break
    nights = due_between(scheduled[max(scheduled)], max(scheduled), now - GRACE) if scheduled else []
    return never_ran(name, nights, now) if nights else None


def accept(history: History, ids: list[str]) -> list[Alert]:
    """With no ids, all that can be. One file each, so that two people cannot overwrite each other."""
    alerts = [alert for its in open_alerts(history).values() for alert in its]
    chosen = [_named(alerts, one) for one in ids] or [alert for alert in alerts if alert.kind != "limit"]
    for alert in chosen:
        note = f'{{"accepted_at": "{datetime.now(UTC).isoformat()}", "alert": {alert.model_dump_json()}}}'
        (history.storage / "accepted" / f"{alert.id}.json").write_bytes(note.encode())
    return chosen


def _named(alerts: list[Alert], start: str) -> Alert:
    found = [alert for alert in alerts if alert.id.startswith(start)]
    if len(found) != 1:
        raise InputError(f"{start!r} is not the id of one open alert. `nighttrain alerts` lists them.")
    if found[0].kind == "limit":
        raise InputError(f"alert {found[0].id} is a broken limit, which cannot be accepted. Change alerts.limits.")
    return found[0]
