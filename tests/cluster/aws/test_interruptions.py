"""A launch is cut short at each of its steps, and tried again: one cluster at most, and none at the end."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nighttrain.cluster.lease import our_leases
from nighttrain.cluster.processes import MARKER, marked_processes
from nighttrain.cluster.teardown import reap, tear_down
from nighttrain.common.home import home
from tests.cluster.aws.nodes import wait_for
from tests.cluster.aws.plans import settings_for

# A step is a request to EC2, held once it has taken effect, or part of a command line for a node, which hangs.
HEAD_STARTS = {"Action": "RunInstances", "InstanceType": "m5.large"}
DATA_NODE_STARTS = {"Action": "RunInstances", "InstanceType": "r6i.4xlarge"}
STEPS = [
    {"Action": "DescribeImages"},
    {"Action": "DescribeInstances"},
    HEAD_STARTS,
    "uptime",
    "rsync",
    "bash /opt/nighttrain/setup.sh",
    "ray start",
    " -L ",
    DATA_NODE_STARTS,
]
OWNER = """
import json, pathlib, sys
from nighttrain.cluster import provision
from nighttrain.cluster.providers.aws import teardown
from nighttrain.storage import Location
from tests.cluster.aws.plans import plan_of

teardown.POLL_S = teardown.SETTLE_S = 0.1
plan = plan_of(pathlib.Path(sys.argv[1]), json.loads(sys.argv[2]))
if sys.argv[4] == "unguarded":  # as if the guard had died with its owner
    provision.start_guard = lambda lease: None
provision.ensure_cluster("run-1", plan, Location(uri=sys.argv[3]), timeout_s=600, lifetime_s=3600)
"""


class Cancelled(BaseException):
    """As Prefect's signal handler raises."""


@pytest.fixture
def most_clusters(cloud):
    """How many clusters existed, each time that an instance was asked for."""
    seen = []

    def count(request):
        if request["Action"] == "RunInstances":
            seen.append(len(cloud.clusters() | {request[key] for key in cluster_keys(request)}))

    def cluster_keys(request):
        return [key.replace(".Key", ".Value") for key, value in request.items() if value == "nighttrain:cluster"]

    cloud.before = count
    return lambda: max(seen)


@pytest.fixture
def interrupt_at(cloud, nodes):
    def interrupt_at(step, interrupt):
        """Arms at once. The returned function waits for the step, interrupts there, and lets later calls through."""
        reached, released = threading.Event(), threading.Event()

        def hold(request):
            if step.items() <= request.items() and not reached.is_set():
                reached.set()
                released.wait()

        if isinstance(step, str):
            earlier = len(nodes.calls(step))
            nodes.behave(on=step, hangs=True)
        else:
            cloud.after = hold

        def wait_and_interrupt():
            try:
                wait_for(lambda: len(nodes.calls(step)) > earlier if isinstance(step, str) else reached.is_set())
            finally:
                interrupt()
                nodes.behave()
                released.set()

        return wait_and_interrupt

    return interrupt_at


@pytest.fixture
def cancel_at(interrupt_at, plan, ensure):
    def cancelled(*_):
        delivered.set()
        raise Cancelled

    def cancel():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        delivered.wait(60)

    def cancel_at(step):
        delivered.clear()
        with ThreadPoolExecutor() as pool:
            interruption = pool.submit(interrupt_at(step, cancel))
            with pytest.raises(Cancelled):
                ensure(plan())
            interruption.result()

    delivered = threading.Event()
    previous = signal.signal(signal.SIGUSR1, cancelled)
    yield cancel_at
    signal.signal(signal.SIGUSR1, previous)


def assert_nothing_is_left(cloud, nodes, storage):
    assert (cloud.alive(), our_leases(storage), list(home().glob("clusters/*"))) == ({}, [], [])
    environments = [process.info["environ"] or {} for process in psutil.process_iter(["environ"])]
    assert not [
        one[MARKER] for one in environments if MARKER in one and one.get("STAND_IN_FOLDER") == str(nodes.folder)
    ]


@pytest.mark.usefixtures("quick_launcher")
def test_cancelled_as_a_data_node_starts(cloud, nodes, plan, ensure, storage, cancel_at, most_clusters):
    cancel_at(DATA_NODE_STARTS)
    assert_nothing_is_left(cloud, nodes, storage)
    ensure(plan())
    tear_down("run-1", storage)
    assert_nothing_is_left(cloud, nodes, storage)
    assert most_clusters() == 1


@pytest.mark.slow
@pytest.mark.usefixtures("autoscaler")
def test_cancelled_at_each_step(cloud, nodes, plan, ensure, storage, cancel_at, most_clusters):
    for step in STEPS:
        cancel_at(step)
        assert_nothing_is_left(cloud, nodes, storage)
    ensure(plan())
    tear_down("run-1", storage)
    assert_nothing_is_left(cloud, nodes, storage)
    assert most_clusters() == 1


@pytest.fixture
def kill_at(interrupt_at, plan, cloud, storage, tmp_path):
    def kill_at(step, guarded):
        plan()
        arguments = [tmp_path / "cluster.yaml", json.dumps(settings_for(cloud)), storage.uri]
        with subprocess.Popen([sys.executable, "-c", OWNER, *arguments, "" if guarded else "unguarded"]) as owner:
            interrupt_at(step, owner.kill)()

    return kill_at


@pytest.mark.slow
def test_the_guard_ends_the_cluster_of_a_killed_run(cloud, nodes, storage, kill_at):
    kill_at("uptime", guarded=True)
    wait_for(lambda: not our_leases(storage))
    assert_nothing_is_left(cloud, nodes, storage)


@pytest.mark.slow
@pytest.mark.usefixtures("autoscaler")
def test_killed_at_the_steps_that_leave_most(cloud, nodes, storage, kill_at, most_clusters):
    """Each owner but the first is a retry, which finds what the one before it left. The last is reaped."""
    for step in [HEAD_STARTS, "bash /opt/nighttrain/setup.sh", DATA_NODE_STARTS]:
        kill_at(step, guarded=False)
        (lease,) = our_leases()
        assert cloud.clusters() == {lease.cluster_id}
        wait_for(lambda lease=lease: not marked_processes(lease.cluster_id))  # the launcher and tunnel end unasked
    assert reap(storage) == ([lease], [])
    assert_nothing_is_left(cloud, nodes, storage)
    assert most_clusters() == 1
