from datetime import UTC, datetime

import pytest

from nighttrain.record import RunRecord, StageResult
from nighttrain.results.attempts import Attempt, read_run, run_folder
from nighttrain.results.claims import Claim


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
    return record, Claim(
        flow_run_id="run", flow_run_count=1, request={}, storage=place, run_folder=attempt.run_folder, attempt=1
    )


def test_only_a_dead_owners_run_is_closed_and_it_keeps_its_finished_stages(begun, place):
    _, claim = begun
    claim.save()
    assert Claim.abandoned() == []
    claim.owner.started = 0  # another process has the pid now
    claim.save()
    Claim.abandoned()[0].close_attempt()
    closed = read_run(place, "run")
    assert (closed.status, [stage.status for stage in closed.stages]) == ("crashed", ["completed", "skipped"])
    assert "killed" in closed.failure.message
    assert (claim.release(), claim.release()) == (True, False)


def test_a_record_that_storage_refused_is_stored_later(begun, place):
    record, claim = begun
    claim.unstored = record.model_copy(update={"status": "failed", "seconds": 7})
    claim.close_attempt()
    assert read_run(place, "run") == claim.unstored
