import pytest

from nighttrain.cluster.provision import ensure_cluster
from tests.support.commands import wait_until

pytestmark = pytest.mark.slow


def test_a_stage_that_makes_no_progress_is_ended_and_keeps_its_log_whatever_it_prints(cluster):
    run = cluster.new_run({"deadlines.stall_s": 30})
    failure = run.stage("probe", "tests.stages.probes:hang").failure
    assert (failure.kind, "deadlines.stall_s" in failure.message) == ("infrastructure", True)
    assert [progress.text for progress in run.progress] == ["from the head", "from a worker"]
    assert r"before caf\xe9 after" in run.log_file.read_text()
    assert "from a worker" not in run.log_file.read_text()
    assert wait_until(lambda: cluster.api.status(f"probe-{run.id}-1").state == "STOPPED", "the job to stop", 60)


def test_a_run_finds_its_own_cluster_again(cluster):
    storage = cluster.plan.settings.storage.location
    again = ensure_cluster(cluster.id, cluster.plan.cluster, storage, timeout_s=30, lifetime_s=1)
    assert again.address == cluster.api.address


def test_a_slow_link_is_named_among_all_pairs(cluster):
    settings = {
        "pairs": "all",
        "transports": "tests.p2p.faulty:DelaysOnePair",
        "sizes": 8,
        "iterations": 5,
        "warmup": 1,
    }
    run = cluster.new_run({f"p2p.{key}": value for key, value in settings.items()} | {"p2p.directions": "one-way"})
    result = run.run("sendrecv")
    assert result.status == "completed", result.failure
    assert len({metric.labels["link"] for metric in result.metrics}) == 6
    [slow] = [note for note in result.notes if " is slow" in note]
    assert "trainers-0/1:trainers-0/2" in slow
