"""Stores an attempt's report, and makes it the deployment's latest if it stands for a night."""

from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import presets
from nighttrain.configs.stage_list import all_stages
from nighttrain.record import RunRecord
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.published import mark_latest
from nighttrain.results.report import render_report
from nighttrain.storage import Location
from nighttrain.tasks.links import report_url


def store_report(
    record: RunRecord,
    storage: Location,
    settings: RunSettings,
    was_refused: bool = False,
    results: Location | None = None,
) -> Location:
    """`results` has the run itself, if that is not in the history of `storage`."""
    attempt = Attempt(run_folder(results or storage, record.run_id), record.attempt)
    file = attempt.folder / "report.html"
    file.write_bytes(render_report(record, storage, _earlier_report).encode(), "text/html; charset=utf-8")
    is_a_night = results in (None, storage) and (not was_refused or "scheduled_for" in record.environment)
    if is_a_night and is_whole(record, settings):
        mark_latest(settings.project.deployed_name(record.name), record, attempt)
    return file


def is_whole(record: RunRecord, settings: RunSettings) -> bool:
    """It has every stage of its deployment."""
    preset = presets().get(record.name)
    return preset is None or {stage.name for stage in record.stages} >= all_stages(preset, settings).keys()


def _earlier_report(file: Location) -> str | None:
    """A report gets passed on, so it holds no presigned URL: that would open the reports before it too."""
    if url := report_url(file):
        return None if "X-Amz-Signature" in url else url
    return None if file.is_s3 else "/".join(["../../..", *file.uri.split("/")[-4:]])
