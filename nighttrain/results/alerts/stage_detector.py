"""The detector over one stage's nights, starting each series anew where an earlier alert found a new level."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from nighttrain.common.verdict import Alert
from nighttrain.results.alerts.causes import likely_causes
from nighttrain.results.alerts.detector import MIN_HISTORY, Detector
from nighttrain.results.alerts.suspects import LEAST_EVIDENCE, Candidate
from nighttrain.results.series import Series
from nighttrain.results.stage_history import StageHistory


def new_levels(
    nights: StageHistory, alerts_tonight: Iterable[Alert] = (), unless: tuple[str, ...] = ("suspect",)
) -> dict[str, list[int]]:
    """For each series, the places in its values at which an alert has started a new level."""
    runs = defaultdict(set)
    for alert in (*(alert for night in nights.earlier for alert in night.alerts or []), *alerts_tonight):
        if alert.state not in unless and alert.kind in ("regression", "improvement"):
            for member in alert.members:
                runs[member.series].add(member.since)
    return {
        key: [place for place, night in enumerate(nights.having(key)) if night.run_id in since]
        for key, since in runs.items()
    }


class StageDetector(Detector):
    def __init__(
        self, nights: StageHistory, series: list[Series], alerts_tonight: list[Alert], min_change: float
    ) -> None:
        self._nights, self._series = nights, series
        rows = [nights.values(one.key) for one in series]
        self.judged = [one for one, row in zip(series, rows, strict=True) if len(row) > MIN_HISTORY]
        self.group_sizes = Counter(one.group for one in self.judged)
        super().__init__(rows, [one.better == "higher" for one in series], min_change)
        levels = new_levels(nights, alerts_tonight)
        for row, one in enumerate(series):
            for place in levels.get(one.key, []):
                self.restart(row, place)

    def moved(self, worse: bool, nights_ago: int = 0) -> dict[str, list[Candidate]]:
        """By group, the series that show any sign of a change."""
        groups = defaultdict(list)
        for shift in self.shifts(worse, LEAST_EVIDENCE, nights_ago):
            series = self._series[shift.row]
            nights = self._nights.having(series.key)
            groups[series.group].append(Candidate(series, shift, nights, bool(likely_causes(nights, shift.onset))))
        return groups
