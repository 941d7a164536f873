from datetime import UTC, datetime

import pytest

from nighttrain.record import RunRecord, StageResult
from nighttrain.results.attempts import Attempt, read_run, run_folder
from nighttrain.results.recovery import close_attempt


@pytest.fixture
def begun(place, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path / "home"))
    stages = [StageResult(name=name, status="skipped") for name in ("ingest", "train")]
    record = RunRecord(
        run_id="run", name="nightly/full", status="crashed", emulated=True, started_at=datetime.now(UTC), stages=stages
    )
    attempt = Attempt(run_folder(place, "run"), 1)
    attempt.write_start(record)
    attempt.write_stage(StageResult(name="ingest"), "")
    return record


@pytest.mark.usefixtures("begun")
def test_a_killed_run_keeps_its_finished_stages(place):
    close_attempt(place, "run", 1, None)
    closed = read_run(place, "run")
    assert (closed.status, [stage.status for stage in closed.stages]) == ("crashed", ["completed", "skipped"])
    assert "killed" in closed.failure.message


def test_a_record_that_storage_refused_is_stored_later(begun, place):
    unstored = begun.model_copy(update={"status": "failed", "seconds": 7})
    close_attempt(place, "run", 1, unstored)
    assert read_run(place, "run") == unstored
