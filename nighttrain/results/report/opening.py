"""What the page says first: whether the run needs anyone this morning."""

from collections import Counter
from typing import Literal

from inflection import pluralize

from nighttrain.common.verdict import Alert, Verdict
from nighttrain.record import RunRecord
from nighttrain.results.wording import noun_for

Tone = Literal["good", "warn", "bad", "muted"]

MOST_STAGES_NAMED = 2


def opening(record: RunRecord) -> tuple[str, Tone]:
    """The title, and its colour."""
    if record.status == "completed":
        return _passed(record.verdict)
    where = ", ".join(stage.name for stage in record.stages if stage.status == record.status)
    title = record.status.capitalize() + (f" in {where}" if where and record.status != "skipped" else "")
    return title, "bad" if record.status in ("failed", "crashed") else "warn"


def _passed(verdict: Verdict | None) -> tuple[str, Tone]:
    alerts = verdict.alerts if verdict else []
    tones: tuple[Tone, ...] = ("bad", "warn", "good")
    for tone in tones:
        if worst := [alert for alert in alerts if tone_of(alert) == tone]:
            if tone == "bad" and all(alert.kind == "regression" for alert in worst):
                return f"Regressed{_where(worst)}", tone
            return f"{'Regressed' if tone == 'bad' else 'Passed'}, with {_news(worst)}", tone
    # Without history, "nothing changed" would claim more than anyone knows.
    return "Passed, and no change was found" if verdict and verdict.judged else "Passed", "good"


def tone_of(alert: Alert) -> Tone:
    if alert.state == "accepted":
        return "muted"
    if alert.state == "recovered" or alert.kind == "improvement":
        return "good"
    return "bad" if alert.fails_the_run else "warn"


def _news(alerts: list[Alert]) -> str:
    """Only what kind and where; the verdict's summary, just below, has the counts."""
    nouns = Counter(map(noun_for, alerts))
    what = [pluralize(noun) if number > 1 else _with_article(noun) for noun, number in nouns.items()]
    return " and ".join(what) + _where(alerts)


def _where(alerts: list[Alert]) -> str:
    stages = list(dict.fromkeys(alert.stage for alert in alerts))
    return f" in {' and '.join(stages)}" if all(stages) and len(stages) <= MOST_STAGES_NAMED else ""


def _with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"
