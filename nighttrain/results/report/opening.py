"""What the page says first: whether the run needs anyone this morning."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from nighttrain.record import RunRecord
from nighttrain.results.wording import count
from nighttrain.verdict import Alert, Verdict

Tone = Literal["good", "warn", "bad", "muted"]

NOUNS = {"limit": "broken limit", "vanished": "vanished metric", "missed": "gap in the schedule"}


@dataclass(frozen=True)
class Opening:
    title: str
    tone: Tone


def opening(record: RunRecord) -> Opening:
    if record.status == "completed":
        return _passed(record.verdict)
    where = ", ".join(stage.name for stage in record.stages if stage.status == record.status)
    title = record.status.capitalize() + (f" in {where}" if where and record.status != "skipped" else "")
    return Opening(title, "bad" if record.status in ("failed", "crashed") else "warn")


def _passed(verdict: Verdict | None) -> Opening:
    alerts = verdict.alerts if verdict else []
    tones: tuple[Tone, ...] = ("bad", "warn", "good")
    for tone in tones:
        if found := Counter(_noun(alert) for alert in alerts if tone_of(alert) == tone):
            news = " and ".join(_counted(number, noun) for noun, number in found.items())
            return Opening(f"Passed, with {news}", tone)
    # Without history, "nothing changed" would claim more than anyone knows.
    return Opening("Passed, and no change was found" if verdict and verdict.judged else "Passed", "good")


def tone_of(alert: Alert) -> Tone:
    if alert.state == "accepted":
        return "muted"
    if alert.state == "recovered" or alert.kind == "improvement":
        return "good"
    return "bad" if alert.state == "open" and alert.kind in ("regression", "limit") else "warn"


def _noun(alert: Alert) -> str:
    if alert.state in ("suspect", "recovered"):
        return "suspect" if alert.state == "suspect" else "recovered alert"
    noun = NOUNS.get(alert.kind, alert.kind)
    return f"open {noun}" if alert.state == "open" and not alert.new else noun


def _counted(number: int, noun: str) -> str:
    first, within, rest = noun.partition(" in ")
    return count(number, first) + within + rest


def caveats(record: RunRecord) -> dict[str, str]:
    """What the figures must not be taken for: a tag, and its explanation."""
    found = {}
    if record.emulated:
        found["emulated"] = "CPUs stood in for the GPUs. The figures describe the rehearsal, not the cluster."
    if record.data.get("path") == "generated":
        found["generated data"] = "The images were made up. Set data.path to measure your own."
    return found
