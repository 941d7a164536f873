"""Figures and changes in words."""

import math

from nighttrain.common.text import count
from nighttrain.common.verdict import Alert

NOUNS = {
    "limit": "broken limit",
    "vanished": "vanished metric",
    "missed": "gap in the schedule",
    "suspect": "unconfirmed suspect",
    "recovered": "recovered alert",
}
"""For the kinds and states of an alert whose own name does not say enough."""


def noun_for(alert: Alert) -> str:
    return NOUNS.get(alert.state) or NOUNS.get(alert.kind, alert.kind)


def and_others(number: int) -> str:
    return f"; {count(number, 'more series')} too" if number else ""


def figure(value: float, unit: str = "") -> str:
    """Three significant digits at least."""
    number = f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}".replace("1e+03", "1,000")
    return number if unit in ("", "ratio") else f"{number} {unit}"


def relative_change(before: float, after: float) -> float | None:
    change = (after - before) / abs(before) if before else math.inf
    return change if math.isfinite(change) else None


def percent(share: float) -> str:
    if abs(share) >= 1e13:
        return f"{100 * share:.3g}%"
    return f"{share:.1%}" if abs(share) < 0.0995 else f"{share:,.0%}"


def signed(share: float | None) -> str:
    if share is None:
        return ""
    text = percent(abs(share))
    return text if text == percent(0) else ("+" if share > 0 else "\N{MINUS SIGN}") + text


def movement(name: str, before: float, after: float, unit: str) -> str:
    size = relative_change(before, after)
    by = "" if size is None else f" {percent(abs(size))},"
    return f"{name} {'rose' if after > before else 'fell'}{by} from {figure(before)} to {figure(after, unit)}"
