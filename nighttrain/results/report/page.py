"""Gathers the page's parts, and fills in the templates."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nighttrain.common.run_ids import short_id
from nighttrain.common.text import count
from nighttrain.errors import NighttrainError
from nighttrain.record import RunRecord
from nighttrain.results import summary, wording
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.history import MOST_DAMAGED_NAMED, History, utc
from nighttrain.results.report import markdown
from nighttrain.results.report.about import about
from nighttrain.results.report.checkpoints import checkpoint_table, score_charts
from nighttrain.results.report.ingest_charts import ingest_charts
from nighttrain.results.report.links import NOTICEABLE, link_matrices, slow_factor
from nighttrain.results.report.log_tail import log_tail
from nighttrain.results.report.opening import opening, tone_of
from nighttrain.results.report.series_tables import labels_text, series_tables
from nighttrain.results.report.sweeps import sweep_charts
from nighttrain.results.report.timeline import timelines
from nighttrain.results.report.trainings import trainings
from nighttrain.results.report.trend_charts import alert_trends, draw_trend, headline_trends
from nighttrain.results.stage_history import runs_before
from nighttrain.results.trends import NIGHTS_OF_A_LEVEL, Trend, trends_in
from nighttrain.storage import Location

CHARTED_STAGES = ("ingest", "validate", "sendrecv", "signal")
"""Their tables are folded away. Any other stage's tables are its result, and are shown with the verdict."""
MOST_DIFFERENCES = 12
MOST_MARKDOWN_ROWS = 20
RUNS_SEARCHED = 20

Address = Callable[[Location], str | None]
"""Where a browser finds a stored report."""


def render_report(record: RunRecord, storage: Location, address: Address | None = None) -> str:
    """The HTML page for a run of any status, stored or not. `storage` holds the runs before it."""
    shared, trends = _gather(record, storage, address)
    checkpointed = [training for training in trainings(record) if training.uploads or training.checkpoints]
    return render_template(
        "page.html",
        **shared,
        has_history=any(len(trend.points) > 1 for trend in trends),
        headlines=headline_trends(trends, [trend for _, trend in shared["alerts"]]),
        timelines=timelines(record),
        ingest_charts=ingest_charts(record),
        sweep_charts=sweep_charts(record),
        matrices=link_matrices(record),
        slow_factor=slow_factor(record),
        checkpoint_tables=[checkpoint_table(training) for training in checkpointed],
        score_charts=score_charts(checkpointed[0]) if checkpointed else [],
        about=about(record),
    )


def render_markdown(record: RunRecord, storage: Location) -> str:
    """The report without its charts, for a pull request or an issue."""
    return render_template("page.md", **_gather(record, storage, None)[0])


def render_template(name: str, **parts: Any) -> str:
    """Users' text is escaped as the name's ending calls for."""
    if name.endswith(".html"):
        text = _templates(autoescape=True).get_template(name).render(parts)
    else:
        helpers = {"code": markdown.code, "code_block": markdown.code_block, "link": markdown.link}
        text = _templates(finalize=markdown.escape).get_template(name).render(parts | helpers, markup=markdown.Markdown)
        text = re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"
    return text.encode(errors="replace").decode()  # a file's name need not be valid UTF-8


def _gather(record: RunRecord, storage: Location, address: Address | None) -> tuple[dict[str, Any], list[Trend]]:
    """What both formats show, and the trends."""
    history = History(storage)
    try:
        trends, previous = trends_in(history, record), _previous_run(record, history)
        history_warnings = history.warnings(MOST_DAMAGED_NAMED)
    except NighttrainError as error:  # a run that failed because storage did still gets its report
        trends, previous = [], ""
        history_warnings = [f"There are no trends, because the history could not be read: {error}"]

    @functools.cache
    def report_of(run_id: str) -> str:
        """An earlier run's report or, if that has no address or is gone, the run's page in Prefect."""
        if not run_id or run_id == record.run_id:
            return ""
        with contextlib.suppress(NighttrainError):
            if other := history.read(run_id):
                file = Attempt(run_folder(storage, run_id), other.attempt).folder / "report.html"
                url = address(file) if address and file.exists() else None
                return url or other.links.get("Prefect run", "")
        return ""

    alerts = record.verdict.alerts if record.verdict else []
    said = record.verdict.notes if record.verdict else []
    links = record.links | {"Previous run": report_of(previous)}
    shared = {
        "record": record,
        "opening": opening(record),
        "caveats": summary.caveats(record),
        "links": {label: url for label, url in links.items() if markdown.is_address(url)},
        "report_of": report_of,
        "log_tails": {stage.name: log_tail(record, stage, storage) for stage in record.stages if stage.failure},
        "alerts": list(zip(alerts, alert_trends(alerts, trends), strict=True)),
        "history_warnings": [warning for warning in history_warnings if warning not in said],
        "series_tables": series_tables(record, alerts, trends),
    }
    return shared, trends


def _previous_run(record: RunRecord, history: History) -> str:
    """The night before. Rehearsals between two real nights, and runs of only some stages, are passed over."""
    stages = {stage.name for stage in record.stages}
    earlier = runs_before(record, history)[:RUNS_SEARCHED]
    for other in history.records(earlier):
        is_alike = other.emulated == record.emulated or not (other.cluster and record.cluster)
        if is_alike and other.status != "cancelled" and stages <= {stage.name for stage in other.stages}:
            return other.run_id
    return earlier[0].run_id if earlier else ""


@functools.cache
def _templates(**escaping: Any) -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **escaping,
    )
    helpers: list[Any] = [summary.checks_passed, summary.duration, summary.next_step, count, tone_of, utc, short_id]
    helpers += [wording.figure, wording.percent, wording.signed, labels_text, draw_trend, markdown.is_address]
    templates.globals |= {helper.__name__: helper for helper in helpers}
    templates.globals.update(NIGHTS_OF_A_LEVEL=NIGHTS_OF_A_LEVEL, NOTICEABLE=NOTICEABLE, CHARTED_STAGES=CHARTED_STAGES)
    templates.globals.update(MOST_DIFFERENCES=MOST_DIFFERENCES, MOST_MARKDOWN_ROWS=MOST_MARKDOWN_ROWS)
    return templates
