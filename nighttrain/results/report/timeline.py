"""What ran when. These bars are laid out by the browser, so that they fill a screen of any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from nighttrain.common.text import count
from nighttrain.record import RunRecord
from nighttrain.results.history import utc
from nighttrain.results.report.trainings import Training, trainings
from nighttrain.results.summary import duration
from nighttrain.results.wording import figure, percent

TICK_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400)
MOST_TICKS = 5
MOST_BARS = 100
MOST_ROWS = 4
SHORTEST_GAP_S = 1


@dataclass(frozen=True)
class Bar:
    start: float
    seconds: float
    kind: str
    """Its class in the style sheet."""
    text: str

    @property
    def end(self) -> float:
        return self.start + self.seconds


@dataclass(frozen=True)
class Timeline:
    title: str
    caption: str
    lanes: list[tuple[str, list[list[Bar]]]]
    """Each has a name, and rows of bars."""
    seconds: float

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = next((step for step in TICK_STEPS_S if self.seconds / step < MOST_TICKS), self.seconds / 4)
        size, unit = next((one for one in [(3600, "h"), (60, "min")] if step >= one[0]), (1, "s"))
        return [(n * step, f"{n * step / size:.3g} {unit}" if n else "0") for n in range(int(self.seconds / step) + 1)]


def timelines(record: RunRecord) -> list[Timeline]:
    """The whole run, then a close-up of each training. The close-ups share one scale."""
    began = utc(record.started_at).timestamp()
    close_ups = [(one.variant, _training_bars(one, one.loop, began)) for one in trainings(record) if one.loop]
    longest = max((bar.end for _, bars in close_ups for bar in bars), default=0)
    found = [_stages(record, began), *(_close_up(variant, bars, longest) for variant, bars in close_ups)]
    return [timeline for timeline in found if timeline.lanes and timeline.seconds > 0]


def _stages(record: RunRecord, began: float) -> Timeline:
    starts = [(stage, utc(stage.started_at).timestamp() - began) for stage in record.stages if stage.started_at]
    bars = [
        (stage.name, Bar(start, stage.seconds, stage.status, f"{stage.name}: {duration(stage.seconds)}"))
        for stage, start in starts
        if start >= 0
    ]
    if bars:
        first, last = min(bar.start for _, bar in bars), max(bar.end for _, bar in bars)
        before = Bar(0, first, "overhead", f"checking and provisioning: {duration(first)}")
        after = Bar(last, record.seconds - last, "overhead", f"judging and teardown: {duration(record.seconds - last)}")
        if first >= SHORTEST_GAP_S:
            bars.insert(0, ("set-up", before))
        if after.seconds >= SHORTEST_GAP_S:
            bars.append(("teardown", after))
    reused = ", ".join(stage.name for stage, start in starts if start < 0)
    caption = f"These stages ran in an earlier attempt: {reused}." if reused else ""
    lanes = [(name, [[bar]]) for name, bar in bars]
    return Timeline("The run", caption, lanes, max((bar.end for _, bar in bars), default=0))


def _training_bars(training: Training, loop: dict[str, float], attempt_began: float) -> list[Bar]:
    """In seconds from the first step. The first bar is the training itself."""
    began = loop["began_at"]
    bars = [Bar(0, loop["seconds"], "training", f"training: {short_time(loop['seconds'])}")]

    def add(at: float, seconds: float, kind: str, step: int) -> None:
        bars.append(Bar(at - began, seconds, kind, f"step {step:,}, {kind}: {short_time(seconds)}"))

    for upload in training.uploads:
        add(upload["began_at"], upload["blocked_s"], "blocked", upload["step"])
        add(upload["began_at"], upload["durable_s"], "upload", upload["step"])
    for checkpoint in training.checkpoints:
        if not (validation := checkpoint["validation"]):
            continue
        at = utc(datetime.fromisoformat(validation["started_at"])).timestamp()
        if at < began or began < attempt_began <= at:
            continue  # of another attempt than the training, perhaps days apart
        add(at, validation["seconds"], "validation", checkpoint["step"])
        if validation["way"] == "inline":
            add(at, validation["seconds"], "blocked", checkpoint["step"])
    return bars


def _close_up(variant: str, bars: list[Bar], longest: float) -> Timeline:
    training = bars[0]
    blocked, uploads, validations = ([b for b in bars if b.kind == k] for k in ("blocked", "upload", "validation"))
    waited = sum(bar.seconds for bar in blocked)
    share = f" ({percent(waited / training.seconds)})" if training.seconds else ""
    sentences = [f"Training took {short_time(training.seconds)} and was blocked for {short_time(waited)}{share}."]
    if (tail := max(bar.end for bar in bars) - training.end) >= SHORTEST_GAP_S:
        sentences.append(f"Uploads and validations ended {short_time(tail)} after the last step.")
    if (most := max(len(uploads), len(validations))) > MOST_BARS:
        sentences.append(f"Of {count(most, 'checkpoint')}, an even sample is drawn.")
    paused = [[training, *_thinned(blocked)]]
    lanes = {"training": paused, "uploads": _stacked(uploads), "validations": _stacked(validations)}
    title = f"Training, {variant}" if variant else "Training, close up"
    return Timeline(title, " ".join(sentences), [(name, rows) for name, rows in lanes.items() if rows], longest)


def _stacked(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Bars that overlap go on different rows."""
    rows: list[list[Bar]] = []
    for bar in _thinned(sorted(bars, key=lambda bar: bar.start)):
        if len(rows) < MOST_ROWS and all(row[-1].end > bar.start for row in rows):
            rows.append([bar])
        else:
            min(rows, key=lambda row: max(row[-1].end, bar.start)).append(bar)
    return rows


def _thinned(bars: list[Bar]) -> list[Bar]:
    return bars[:: math.ceil(len(bars) / MOST_BARS) or 1]


def short_time(seconds: float) -> str:
    if seconds >= 100:
        return duration(seconds)
    return figure(seconds, "s") if seconds >= 1 else figure(1000 * seconds, "ms")
