"""Each checkpoint: what it cost, how it scored, and whether it was kept."""

import math
from dataclasses import dataclass
from typing import Any

from nighttrain.results.report.drawing import INK, Axes, Chart, draw, tick
from nighttrain.results.report.timeline import short_time
from nighttrain.results.report.trainings import Training
from nighttrain.results.wording import figure

MOST_ROWS = 50
MOST_CHARTS = 3
MOST_DOTS = 30
TRAININGS_OWN = ("train_loss", "learning_rate")


@dataclass(frozen=True)
class CheckpointTable:
    variant: str
    columns: list[str]
    rows: list[tuple[bool, list[str]]]
    """Whether it is the best, and its cells."""
    left_out: int
    best_uri: str


def checkpoint_table(training: Training) -> CheckpointTable:
    """A checkpoint is listed even if the validate stage never came to it."""
    uploads = {upload["step"]: upload for upload in training.uploads}
    stored = {checkpoint["step"]: checkpoint for checkpoint in training.checkpoints}
    best = training.best["step"] if training.best else None
    steps = sorted({*uploads, *stored})
    wanted = sorted(steps, key=lambda step: (step == best, stored.get(step, {}).get("state") == "kept", step))
    cells = {step: _cells(step, stored.get(step), uploads.get(step), step == best) for step in wanted[-MOST_ROWS:]}
    names = ["step", "state", *_score_names(training), "epoch", "size", "blocked", "durable after", "validation"]
    columns = [name for name in names if any(name in row for row in cells.values())]
    rows = [(step == best, [cells[step].get(name, "") for name in columns]) for step in sorted(cells)]
    titles = [name.removeprefix("score ") for name in columns]
    best_uri = training.best["uri"] if training.best else ""
    return CheckpointTable(training.variant, titles, rows, len(steps) - len(rows), best_uri)


def _cells(step: int, stored: dict[str, Any] | None, upload: dict[str, Any] | None, is_best: bool) -> dict[str, str]:
    cells = {"step": f"{step:,}"}
    if upload:
        cells |= {"blocked": short_time(upload["blocked_s"]), "durable after": short_time(upload["durable_s"])}
    if stored:
        cells |= {"state": "best" if is_best else stored["state"], "epoch": figure(stored["epoch"])}
        cells |= {"size": figure(stored["bytes"] / 1e6, "MB")}
        cells |= {f"score {name}": _score(value) for name, value in stored["metrics"].items()}
        if validation := stored["validation"]:
            cells["validation"] = "failed" if validation.get("failure") else short_time(validation["seconds"])
    return cells


def _score(value: float | None) -> str:
    """JSON has no NaN, so the loss of a training that diverged is read back as None."""
    if value is None:
        return "nan"
    return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else figure(value)


def _score_names(training: Training) -> list[str]:
    """The validation's first. The prefix keeps a score called `size` apart from our own column."""
    names = dict.fromkeys(name for checkpoint in training.checkpoints for name in checkpoint["metrics"])
    ordered = [name for name in names if name not in TRAININGS_OWN] + [name for name in TRAININGS_OWN if name in names]
    return [f"score {name}" for name in ordered]


def score_charts(training: Training) -> list[Chart]:
    best = training.best["step"] if training.best else None

    def chart(name: str) -> Chart | None:
        scores = {one["step"]: one["metrics"].get(name) for one in training.checkpoints}
        known = {step: score for step, score in sorted(scores.items()) if score is not None and math.isfinite(score)}
        if len(known) < 2:
            return None
        svg = draw(f"{name} against step", lambda axes: _plot(axes, known, best))
        subtitle = "against step" + (f", in {training.variant}" if training.variant else "")
        return Chart(name, subtitle, svg, [("best checkpoint", "good")] if best in known else [])

    return list(filter(None, (chart(name.removeprefix("score ")) for name in _score_names(training)[:MOST_CHARTS])))


def _plot(axes: Axes, scores: dict[int, float], best: int | None) -> None:
    axes.plot(list(scores), list(scores.values()), color=INK["line-1"], marker="o" if len(scores) < MOST_DOTS else "")
    if best is not None and best in scores:
        axes.plot(best, scores[best], "o", color=INK["good"], markersize=8, clip_on=False)
    axes.margins(y=0.12)
    axes.locator_params("x", nbins=5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    axes.xaxis.set_major_formatter(lambda step, _: tick(step))
