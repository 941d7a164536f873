"""Gathers the page's parts, and fills in the templates."""

import functools
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nighttrain.common.run_ids import short_id
from nighttrain.common.text import count
from nighttrain.errors import NighttrainError
from nighttrain.record import RunRecord
from nighttrain.results import summary, wording
from nighttrain.results.history import MOST_DAMAGED_NAMED, History, utc
from nighttrain.results.report.about import about
from nighttrain.results.report.checkpoints import checkpoint_table, score_charts
from nighttrain.results.report.ingest_charts import ingest_charts
from nighttrain.results.report.links import NOTICEABLE, link_matrices, slow_factor
from nighttrain.results.report.opening import opening, tone_of
from nighttrain.results.report.series_tables import labels_text, series_tables
from nighttrain.results.report.sweeps import sweep_charts
from nighttrain.results.report.timeline import timelines
from nighttrain.results.report.trainings import trainings
from nighttrain.results.report.trend_charts import alert_trends, draw_trend, headline_trends
from nighttrain.results.trends import NIGHTS_OF_A_LEVEL, Trend, trends_in
from nighttrain.storage import Location

CHARTED_STAGES = ("ingest", "validate", "sendrecv", "signal")
"""Their tables are folded away. Any other stage's tables are its result, and are shown with the verdict."""


def render_report(record: RunRecord, storage: Location) -> str:
    """For a run of any status, stored or not. `storage` holds the runs before it."""
    trends, history_warnings = _read_trends(record, storage)
    alerts = record.verdict.alerts if record.verdict else []
    charted = alert_trends(alerts, trends)
    said = record.verdict.notes if record.verdict else []
    checkpointed = [training for training in trainings(record) if training.uploads or training.checkpoints]
    page = _templates().get_template("page.html")
    html = page.render(
        record=record,
        opening=opening(record),
        caveats=summary.caveats(record),
        alerts=list(zip(alerts, charted, strict=True)),
        history_warnings=[warning for warning in history_warnings if warning not in said],
        has_history=any(len(trend.points) > 1 for trend in trends),
        headlines=headline_trends(trends, charted),
        series_tables=series_tables(record, alerts, trends),
        timelines=timelines(record),
        ingest_charts=ingest_charts(record),
        sweep_charts=sweep_charts(record),
        matrices=link_matrices(record),
        slow_factor=slow_factor(record),
        checkpoint_tables=[checkpoint_table(training) for training in checkpointed],
        score_charts=score_charts(checkpointed[0]) if checkpointed else [],
        about=about(record),
    )
    return html.encode(errors="replace").decode()  # a file's name need not be valid UTF-8


def _read_trends(record: RunRecord, storage: Location) -> tuple[list[Trend], list[str]]:
    """A run that failed because storage did still gets its report."""
    history = History(storage)
    try:
        return trends_in(history, record), history.warnings(MOST_DAMAGED_NAMED)
    except NighttrainError as error:
        return [], [f"There are no trends, because the history could not be read: {error}"]


@functools.cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: list[Any] = [summary.checks_passed, summary.duration, summary.next_step, count, tone_of, utc, short_id]
    helpers += [wording.figure, wording.percent, wording.signed, labels_text, draw_trend]
    templates.globals |= {helper.__name__: helper for helper in helpers}
    templates.globals.update(NIGHTS_OF_A_LEVEL=NIGHTS_OF_A_LEVEL, NOTICEABLE=NOTICEABLE, CHARTED_STAGES=CHARTED_STAGES)
    return templates
