import pytest

from tests.support.commands import wait_until

pytestmark = pytest.mark.slow
NO_RETRY = {"deadlines.retries": 0}


@pytest.mark.extended
def test_a_frozen_rank_is_named_with_the_stacks_of_the_others(drill):
    drill.plant("freeze")
    with drill.start(NO_RETRY | {"deadlines.stall_s": 45}) as process:
        status, record, screen = drill.end(process)
    failure = record.stage("train").failure
    assert (status, failure.kind, failure.rank) == (1, "infrastructure", 1)
    assert "no progress for 45 s" in screen
    assert "after: step " in failure.message
    assert f"rank 1 on {failure.node} is silent" in screen
    assert ".backward()" in screen
    assert drill.whole_steps() == [4]


@pytest.mark.extended
def test_a_frozen_head_ends_the_stage(drill):
    drill.plant("pause")
    with drill.start(NO_RETRY) as process:
        with drill.paused(process):
            for part in drill.node("head"):
                part.suspend()
        status, record, screen = drill.end(process)
    assert (status, record.stage("train").failure.kind) == (1, "infrastructure")
    assert "does not answer" in screen
    assert drill.whole_steps()[0] == 4


def test_a_frozen_head_does_not_hide_the_deadline(drill):
    settings = {"code.benchmarks": "{tpu: theirs:wait_for_a_tpu}", "deadlines.benchmark_s": 25}
    with drill.start(settings, name="nightly", options=("--only", "tpu")) as process:
        wait_until(lambda: list(drill.storage.rglob("spec.json")), "the job")
        for part in drill.node("head"):
            part.suspend()
        status, record, _ = drill.end(process)
    message = record.stage("tpu").failure.message
    assert (status, "deadline" in message, "does not answer" in message) == (1, True, True)


@pytest.mark.extended
def test_a_resource_that_never_arrives_is_named_at_the_deadline(drill):
    settings = {"code.benchmarks": "{tpu: theirs:wait_for_a_tpu}", "deadlines.benchmark_s": 25}
    with drill.start(settings, name="nightly", options=("--only", "tpu")) as process:
        status, record, screen = drill.end(process)
    assert (status, record.stage("tpu").failure.kind) == (1, "infrastructure")
    assert "missed its deadline" in screen
    assert "'TPU': 1.0" in screen
    assert "==== monitor.log" in next(drill.storage.rglob("tpu-1-1.log")).read_text()
