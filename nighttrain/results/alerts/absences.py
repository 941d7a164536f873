"""What should be there and is not: a usual metric, or a scheduled run."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from nighttrain.common.text import count
from nighttrain.common.verdict import Alert, Member
from nighttrain.record import P2P_CLOCK, RunRecord
from nighttrain.results.alerts.causes import alert_since
from nighttrain.results.alerts.detector import MIN_HISTORY
from nighttrain.results.history import History, utc
from nighttrain.results.series import KnownMetrics, Series, setting, short_digest
from nighttrain.results.settings import AlertSettings
from nighttrain.results.stage_history import StageHistory, StageRun

USUAL_NIGHTS = 20
SELECTING = (
    "p2p.transports",
    "p2p.pairs",
    "p2p.sizes",
    "p2p.directions",
    "p2p.channels",
    "p2p.patterns",
    "p2p.operations",
)
"""Settings that choose what is measured. What the user left out has not vanished."""
MOST_MISSED = 1000
RUNS_SEARCHED = 100
GRACE = timedelta(hours=1)
"""A scheduled run may take this long to start."""


def vanished(nights: StageHistory, settings: AlertSettings, known: KnownMetrics) -> list[Alert]:
    """Series that every recent night had, up to the last that was judged."""
    alike = [night for night in nights.earlier if _selection(night) == _selection(nights.tonight)]
    judged = [place for place, night in enumerate(alike) if night.alerts is not None]
    usual = alike[: judged[-1] + 1 if judged else None][-USUAL_NIGHTS:]
    if len(usual) < MIN_HISTORY:
        return []
    groups: dict[str, list[Series]] = defaultdict(list)
    for key, series in usual[-1].series.items():
        if key in nights.tonight.values or series.metric in known.occasional or settings.ignores(series):
            continue
        if all(key in night.values for night in usual):
            groups[series.group].append(series)
    return [_vanished(nights, [*alike, nights.tonight], gone) for gone in groups.values()]


def follow_vanished(alert: Alert, nights: StageHistory) -> None:
    if alert.state == "open" and all(member.series in nights.tonight.values for member in alert.members):
        alert.state, alert.new = "recovered", True
        alert.title = f"{_subject([nights.tonight.series[one.series] for one in alert.members])} measured again"


def _subject(series: list[Series]) -> str:
    lead, *others = series
    return f"{lead.title()} and {count(len(others), 'more series')} are" if others else f"{lead.title()} is"


def _selection(night: StageRun) -> list[str | None]:
    declared = sorted(key for key in night.facts if key.startswith("job.metrics."))
    return [*map(night.facts.get, SELECTING), night.facts.get(P2P_CLOCK), *declared]


def _vanished(nights: StageHistory, alike: list[StageRun], gone: list[Series]) -> Alert:
    lead = gone[0]
    onset = 1 + max(place for place, night in enumerate(alike) if lead.key in night.values)
    alert_id = short_digest(f"{nights.conditions} {lead.group} vanished {alike[onset].run_id}")
    members = [Member(series=series.key, before=nights.values(series.key)[-1]) for series in gone]
    title = f"{_subject(gone)} no longer measured"
    return alert_since(alike, onset, lead, id=alert_id, kind="vanished", title=title, members=members)


def _scheduled_for(record: RunRecord) -> datetime | None:
    moment = record.environment.get("scheduled_for")
    return utc(datetime.fromisoformat(moment)) if moment else None


def _due_between(record: RunRecord, start: datetime, end: datetime) -> list[datetime]:
    """When the record's schedule wanted a run, both ends left out."""
    if not (cron := setting(record, "schedule.cron")):
        return []
    try:
        ticks = CronSim(cron, start.astimezone(ZoneInfo(setting(record, "schedule.timezone") or "UTC")))
    except (CronSimError, ZoneInfoNotFoundError, ValueError):  # the record is damaged, or from another machine
        return []
    return list(islice(takewhile(lambda tick: tick < end, map(utc, ticks)), MOST_MISSED))


def missed(record: RunRecord, earlier: Iterable[RunRecord]) -> list[Alert]:
    """The nights without a run since the last scheduled one that was judged. `earlier` is newest first."""
    if (tonight := _scheduled_for(record)) is None:
        return []
    ran, judged = set(), set()
    for other in earlier:
        if moment := _scheduled_for(other):
            if other.settings.get("schedule") != record.settings.get("schedule"):
                break
            ran.add(moment)
            if other.verdict and moment < tonight:
                judged.add(moment)
                if other.attempt == 1:  # a retried run is listed by its retry, ahead of later nights
                    break
    since = max(judged, default=min(ran, default=tonight))
    nights = [due for due in _due_between(record, since, tonight) if due not in ran]
    return [_never_ran(record.name, nights, utc(record.started_at))] if nights else []


def overdue(history: History, name: str, now: datetime) -> Alert | None:
    """If the scheduler has died, there is no run to say so."""
    scheduled = {}
    for record in history.records(history.runs(name)[:RUNS_SEARCHED]):
        if moment := _scheduled_for(record):
            scheduled[moment] = record
            if record.attempt == 1:  # a retried run is listed by its retry, ahead of later nights
                break
    nights = _due_between(scheduled[max(scheduled)], max(scheduled), now - GRACE) if scheduled else []
    return _never_ran(name, nights, now) if nights else None


def _never_ran(name: str, nights: list[datetime], now: datetime) -> Alert:
    when = " to ".join(dict.fromkeys(f"{night:%Y-%m-%d %H:%M}" for night in (nights[0], nights[-1])))
    title = f"{name} left no record of {count(len(nights), 'scheduled run')}, {when} UTC"
    return Alert(
        id=short_digest(title), kind="missed", state="noted", title=title, first_bad_at=nights[0], raised_at=now
    )
