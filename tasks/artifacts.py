"""What the Prefect UI shows of a run. A Prefect server that is away costs an artifact, never the run."""

import contextvars
import json
import logging
import queue
import re
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast
from uuid import UUID

from prefect import get_client
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
)
from prefect.client.schemas.actions import ArtifactUpdate

from nighttrain.progress import Progress
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.report import markdown
from nighttrain.results.summary import checks_passed, duration, headline, outcome, summary_text

UPDATE_EVERY_S = 3

log = logging.getLogger("prefect.nighttrain")


@cache
def _outbox() -> queue.SimpleQueue[Callable[[], object]]:
    outbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def deliver() -> None:
        while True:
            try:
                outbox.get()()
            except Exception as error:
                log.warning("An artifact was not saved: %r", error)

    threading.Thread(target=deliver, name="artifacts", daemon=True).start()
    return outbox


def _later(call: Callable[..., object], *arguments: Any) -> None:
    """In order, and from another thread: no deadline should wait for the Prefect server."""
    _outbox().put(partial(contextvars.copy_context().run, call, *arguments))


def flush(timeout_s: float) -> None:
    done = threading.Event()
    _later(done.set)
    done.wait(timeout_s)


def artifact_key(*parts: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower()).strip("-")


def _labelled(record: RunRecord, description: str) -> str:
    """After a Retry, the run's page shows the artifacts of all its attempts side by side."""
    return f"Attempt {record.attempt}: {markdown.escape(description)}"


def _update(artifact: UUID, data: float | str) -> None:
    with get_client(sync_client=True) as client:
        client.update_artifact(artifact, ArtifactUpdate(data=data))


class ProgressBar:
    def __init__(self, record: RunRecord, stage: str, try_number: int) -> None:
        self._description = _labelled(record, stage if try_number == 1 else f"{stage}, try {try_number}")
        self._artifact: UUID | None = None
        self._next_update = 0.0

    def show(self, fraction: float | None) -> None:
        if fraction is None or (fraction < 1 and time.monotonic() < self._next_update):
            return
        self._next_update = time.monotonic() + UPDATE_EVERY_S
        _later(self._send, 100 * fraction)

    def _send(self, percent: float) -> None:
        if self._artifact is None:
            self._artifact = cast(UUID, create_progress_artifact(percent, description=self._description))
        else:
            _update(self._artifact, percent)


class CheckpointTable:
    """Fills in as checkpoints are uploaded and validated."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._artifact: UUID | None = None
        self._rows: dict[tuple[str, int], dict[str, Any]] = {}

    def show(self, progress: Progress) -> None:
        if progress.checkpoint is None or progress.step is None:
            return
        row: dict[str, Any] = {"variant": progress.variant} if progress.variant else {}
        row |= {"step": progress.step, "state": progress.checkpoint}
        row |= {name: float(f"{value:.4g}") for name, value in progress.metrics.items()}
        known = self._rows.get((progress.variant, progress.step), {})
        if row == known or len(row) < len(known):  # lines from two processes may arrive out of order
            return
        self._rows[progress.variant, progress.step] = row
        columns = {name: None for one in self._rows.values() for name in one}  # the UI takes them from the first row
        _later(self._send, [columns | self._rows[key] for key in sorted(self._rows)])

    def _send(self, rows: list[dict[str, Any]]) -> None:
        if self._artifact is None:
            key = artifact_key(self._record.name, "live checkpoints")
            self._artifact = cast(UUID, create_table_artifact(rows, key, _labelled(self._record, "checkpoints")))
        else:
            _update(self._artifact, json.dumps(rows))


def publish_stage(record: RunRecord, result: StageResult) -> None:
    for table in result.tables:
        rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
        key = artifact_key(record.name, result.name, table.title)
        _later(create_table_artifact, rows, key, _labelled(record, table.title))


def publish_report(record: RunRecord, deployed_name: str, text: str) -> None:
    _later(create_markdown_artifact, text, artifact_key(deployed_name, "report"), _labelled(record, "the report"))


def publish_comparison(deployed_name: str, text: str) -> None:
    _later(create_markdown_artifact, text, artifact_key(deployed_name, "report"), "The comparison")


def publish_run(record: RunRecord, links: list[str]) -> None:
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
    _later(create_table_artifact, rows, artifact_key(record.name, "stages"), _labelled(record, headline(record)))
    # Indented, the user's file names and messages are code to Markdown, and so stay text.
    lines = [*summary_text(record).splitlines(), "", *links]
    text = "\n".join(f"    {line}" for line in lines)
    _later(create_markdown_artifact, text, artifact_key(record.name, "summary"), _labelled(record, headline(record)))
