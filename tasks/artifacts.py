"""What the Prefect UI shows of a run. A Prefect server that is away costs an artifact, never the run."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, create_table_artifact
from prefect.client.schemas.actions import ArtifactUpdate

from nighttrain.progress import Progress
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.summary import checks_passed, duration, headline, outcome, summary_text

UPDATE_EVERY_S = 3


@contextlib.contextmanager
def _best_effort() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        get_run_logger().warning("An artifact was not saved: %r", error)


def _key(*parts: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower()).strip("-")


def _update(artifact: UUID, data: float | str) -> None:
    with get_client(sync_client=True) as client:
        client.update_artifact(artifact, ArtifactUpdate(data=data))


class LiveArtifacts:
    """A stage's progress bar, and its table of checkpoints, which fills in as they are uploaded and validated."""

    def __init__(self, deployment: str, stage: str) -> None:
        self._deployment, self._stage = deployment, stage
        self._bar: UUID | None = None
        self._table: UUID | None = None
        self._rows: dict[tuple[str, int], dict[str, object]] = {}
        self._next_bar_update = 0.0

    def show(self, progress: Progress) -> None:
        with _best_effort():
            if progress.checkpoint and progress.step and self._stage == "train":
                self._show_checkpoint(progress, progress.step)
            elif progress.fraction is not None and (progress.fraction == 1 or time.monotonic() > self._next_bar_update):
                self._next_bar_update = time.monotonic() + UPDATE_EVERY_S
                if self._bar is None:
                    self._bar = create_progress_artifact(100 * progress.fraction, description=self._stage)
                else:
                    _update(self._bar, 100 * progress.fraction)

    def _show_checkpoint(self, progress: Progress, step: int) -> None:
        row = {"variant": progress.variant} if progress.variant else {}
        figures = {name: float(f"{value:.4g}") for name, value in progress.metrics.items()}
        self._rows[progress.variant, step] = {**row, "step": step, "state": progress.checkpoint, **figures}
        columns = {name: None for row in self._rows.values() for name in row}  # the UI takes them from the first row
        rows = [columns | self._rows[key] for key in sorted(self._rows)]
        if self._table is None:
            key = _key(self._deployment, "live checkpoints")
            self._table = create_table_artifact(rows, key, "Checkpoints, as they are uploaded and validated")
        else:
            _update(self._table, json.dumps(rows))


def publish_stage(deployment: str, result: StageResult) -> None:
    with _best_effort():
        for table in result.tables:
            rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
            create_table_artifact(rows, _key(deployment, result.name, table.title), table.title)


def publish_run(record: RunRecord) -> None:
    rows = [
        {
            "stage": stage.name,
            "status": stage.status,
            "time": duration(stage.seconds),
            "checks": checks_passed(stage),
            "result": outcome(stage),
        }
        for stage in record.stages
    ]
    with _best_effort():
        create_table_artifact(rows, _key(record.name, "stages"), headline(record))
        # Indented, the user's file names and messages are code to Markdown, and so stay text.
        text = "\n".join(f"    {line}" for line in summary_text(record).splitlines())
        create_markdown_artifact(text, _key(record.name, "summary"), headline(record))
