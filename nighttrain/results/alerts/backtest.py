"""The judge's detector on series from a file, one at a time: without grouping, and without reruns."""

import math
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nighttrain.errors import InputError
from nighttrain.record import Better
from nighttrain.results.alerts.detector import ALARM, SUDDEN, Detector, Shift

SERIES_AT_ONCE = 512
IMPROVEMENT_ALARM = 20.0
"""Far higher, since a lucky spell that became the baseline would make normal nights look bad."""
EXAMPLE = '{"values": [965, 971, null, 958], "better": "higher"}'


class _Line(BaseModel, strict=True):
    values: list[float | None]
    better: Better

    @property
    def nights(self) -> list[int]:
        """Those with a finite value."""
        return [night for night, value in enumerate(self.values) if value is not None and math.isfinite(value)]


def backtest(file: Path, min_change: float) -> list[dict[str, list[int]]]:
    """For each series, the nights on which it would have alerted, the first bad night of each, and improvements."""
    lines, results = _read(file), []
    for first in range(0, len(lines), SERIES_AT_ONCE):
        batch = [(line, line.nights) for line in lines[first : first + SERIES_AT_ONCE]]
        rows = [[line.values[night] or 0.0 for night in nights] for line, nights in batch]
        alarms = replay(rows, [line.better == "higher" for line, _ in batch], min_change)
        results += [
            {
                "alerts": [nights[shift.night] for shift in shifts if shift.worse],
                "first_bad": [nights[shift.onset] for shift in shifts if shift.worse],
                "improvements": [nights[shift.night] for shift in shifts if not shift.worse],
            }
            for (_, nights), shifts in zip(batch, alarms, strict=True)
        ]
    return results


def replay(rows: Sequence[Sequence[float]], higher_is_better: Sequence[bool], min_change: float) -> list[list[Shift]]:
    """Each series' alarms, night by night. After an alarm, the new level is the baseline."""
    detector = Detector(rows, higher_is_better, min_change)
    alarms: list[list[Shift]] = [[] for _ in rows]
    for nights_ago in reversed(range(detector.nights)):
        for shift in detector.shifts(True, ALARM, nights_ago) + detector.shifts(False, ALARM, nights_ago):
            if shift.worse or shift.evidence >= IMPROVEMENT_ALARM or shift.deviations >= SUDDEN:
                alarms[shift.row].append(shift)
                detector.restart(shift.row, shift.onset)
    return alarms


def _read(file: Path) -> list[_Line]:
    try:
        content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    lines = []
    for number, text in enumerate(content.splitlines(), 1):
        try:
            if text.strip():
                lines.append(_Line.model_validate_json(text))
        except ValidationError as error:
            problem = error.errors()[0]
            what = ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
            raise InputError(f"{file}, line {number}: {what}. Write one series on each line, as {EXAMPLE}") from None
    return lines
