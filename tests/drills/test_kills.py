import signal

import pytest

from nighttrain.cluster.lease import cluster_leases
from nighttrain.results.attempts import read_run
from nighttrain.storage import Location
from tests.support.commands import cluster_processes, nighttrain, wait_until


def kill(processes):
    assert processes
    for process in processes:
        process.kill()


def test_ctrl_c_while_provisioning(drill, served):
    with drill.start(name="p2p/signal", options=()) as process:
        wait_until(lambda: drill.node("head"), "the head to start")
        process.send_signal(signal.SIGINT)
        status, record, _ = drill.end(process)
    assert (status, record.status, record.stages[0].status) == (130, "cancelled", "skipped")
    assert served.state(record.run_id)["type"] == "CANCELLED"
    wait_until(lambda: ("provision", "CANCELLED") in served.task_states(record.run_id), "its state", 60)


def test_a_killed_flow_loses_its_cluster_and_the_next_run_closes_it(drill, served, inbox):
    storage = Location(uri=str(drill.storage))
    with drill.start({"notify.webhook": inbox.url}, name="p2p/signal", options=()) as process:
        wait_until(lambda: list(drill.storage.rglob("spec.json")), "the stage to start")
        assert '"head"' in nighttrain("cluster", "list", "--json").stdout
        process.kill()
    wait_until(lambda: not cluster_processes(), "the cluster to end", 60)
    [killed] = (drill.storage / "runs").iterdir()
    assert served.state(killed.name)["type"] == "RUNNING"

    with drill.start(name="p2p/signal", options=()) as process:  # and this one gets Ctrl-C in its stage
        wait_until(lambda: len(list(drill.storage.rglob("spec.json"))) == 2, "the next run to have its turn")
        process.send_signal(signal.SIGINT)
        status, record, screen = drill.end(process)
    assert (status, record.status, record.stages[0].status) == (130, "cancelled", "cancelled")
    assert f"Closed run {killed.name}" in screen
    assert (served.state(killed.name)["type"], read_run(storage, killed.name).status) == ("CRASHED", "crashed")
    assert [(notice["event"], notice["run_id"]) for _, notice in inbox.received] == [("failed", killed.name)]
    assert cluster_leases(storage) == []
    assert inbox.received[0][1]["links"]["Report"] == f"{served.ui}/reports/{killed.name}/1"
    assert (killed / "attempts/1/report.html").exists()


@pytest.mark.slow
def test_a_killed_trainer_then_gpu_node_then_head_each_cost_one_try(drill):
    drill.plant("trainer", 6)
    drill.plant("node", 7)
    drill.plant("pause", 8)
    with drill.start({"deadlines.retries": 3}) as process:
        with drill.paused(process):
            kill(drill.node("head"))
        status, record, screen = drill.end(process)
    train = record.stage("train")
    assert (status, train.details["job_id"], train.details["resumed_at_step"]) == (0, "train-1-4", 4)
    assert "Try 1 failed: rank 1 died, or its node did" in screen
    assert "Try 2 failed: rank 0 died, or its node did" in screen
    assert "Try 3 failed: the Ray head at" in screen
    assert drill.whole_steps() == [4, 8, 12]


@pytest.mark.slow
@pytest.mark.extended
def test_a_killed_data_node_is_replaced_and_no_row_is_lost(drill):
    drill.plant("pause")
    with drill.start() as process:
        with drill.paused(process):
            kill(drill.node("data"))
        status, record, _ = drill.end(process)
    assert (status, record.stage("train").checks[0].name) == (0, "every row once")
    assert drill.whole_steps() == [4, 8, 12]
