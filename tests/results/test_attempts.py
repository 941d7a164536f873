import json
from datetime import UTC, datetime

import pytest

from nighttrain.errors import InputError
from nighttrain.record import Check, RunRecord, StageResult
from nighttrain.results.attempts import Attempt, read_run, run_folder
from nighttrain.results.summary import summary_text

FAILED = StageResult(name="train", checks=[Check(name="reads back", passed=False, detail="[b]it differs")])
START = RunRecord(
    run_id="r",
    name="nightly/full",
    status="crashed",
    emulated=True,
    started_at=datetime.now(UTC),
    stages=[StageResult(name=name, status="skipped") for name in ("ingest", "train")],
)


def test_a_failed_check_fails_its_stage_and_shows_in_the_summary():
    assert (FAILED.status, FAILED.failure.kind) == ("failed", "check")
    text = summary_text(START.model_copy(update={"status": "failed", "stages": [FAILED]}))
    assert "failed after 0 s (emulated GPUs)" in text
    assert "check failure: reads back: [b]it differs" in text


def test_an_attempt_with_no_end_is_crashed_and_keeps_its_stages(place):
    attempt = Attempt.next_of(run_folder(place, "r"))
    attempt.write_start(START)
    attempt.write_stage(StageResult(name="ingest"), "inputs")
    record = read_run(place, "r")
    assert (record.status, [stage.status for stage in record.stages]) == ("crashed", ["completed", "skipped"])


def test_a_later_attempt_reuses_only_what_passed_with_the_same_inputs(place):
    first = Attempt.next_of(run_folder(place, "r"))
    first.write_stage(StageResult(name="ingest", seconds=5), "inputs")
    first.write_stage(FAILED, "inputs")
    second = Attempt.next_of(first.run_folder)
    assert (second.number, second.passed_earlier("ingest", "inputs").seconds) == (2, 5)
    assert second.passed_earlier("ingest", "other inputs") is None
    assert second.passed_earlier("train", "inputs") is None


@pytest.mark.parametrize(("content", "cause"), [(json.dumps({"schema_version": 2}), "newer"), ("{", "damaged")])
def test_a_record_that_cannot_be_read_is_named(place, content, cause):
    Attempt.next_of(run_folder(place, "r")).record_file.write_bytes(content.encode())
    with pytest.raises(InputError, match=f"record.json.*{cause}"):
        read_run(place, "r")


def test_a_refused_retry_keeps_the_conditions_of_the_figures_that_it_takes_over(place):
    Attempt(run_folder(place, "r"), 1).write_end(START.model_copy(update={"data": {"path": "generated"}}))
    refused = START.model_copy(update={"emulated": False})
    Attempt(run_folder(place, "r"), 2).fill_conditions(refused)
    assert (refused.emulated, refused.data) == (True, {"path": "generated"})
