"""Whole runs. The double's pods are real Ray nodes, which nighttrain reaches through the real API server's proxy."""

import signal
import time
from datetime import UTC, datetime

import pytest
import yaml

from nighttrain.cluster.lease import abandoned_runs, cluster_leases
from nighttrain.cluster.teardown import reap
from tests.cluster.kuberay.clusters import group, ray_cluster, small
from tests.cluster.kuberay.test_lifecycle import OOM, assert_gone, names
from tests.support.commands import ending, is_loopback, our_processes, started, wait_until, watching_sockets

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("served")]


@pytest.fixture
def start(double, project, tmp_path):
    double.runs_ray = True

    def run(name, cluster, settings, *options):
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
        common = {
            "cluster.provider": "kuberay",
            "cluster.file": tmp_path / "cluster.yaml",
            "cluster.logical_gpus": "true",
            "cluster.shared_folders": f"[{tmp_path}]",
            "storage.uri": tmp_path / "storage",
        }
        return started(name, common | settings, *options, cwd=project)

    yield run
    for lease in abandoned_runs():  # or the next test's run would close it
        lease.release_flow_run()


def await_job(process, job, double):
    def has_started():
        assert process.poll() is None, ending(process)[2]
        return list(double.folder.glob(f"session_*/logs/job-driver-{job}-*.log"))

    wait_until(has_started, "the job to start", 400)


def test_ingest_runs_on_fixed_groups_after_a_wait_in_a_queue(double, start):
    double.is_admitting = False
    settings = {"kuberay.queue": "night", "ingest.rows": 256, "ingest.repeats": 1, "ingest.placement": "data-nodes"}
    with start("ingest/fixed", small(), settings) as process:
        wait_until(lambda: double.items("rayclusters") or process.poll() is not None, "the RayCluster")
        time.sleep(6)
        double.is_admitting = True
        status, record, screen = ending(process)
    assert (status, record.emulated, record.cluster["provider"]) == (0, True, "kuberay"), screen
    assert record.stage("ingest").details["data_task_nodes"] == {"data": 1}
    assert record.cluster["queue_s"] > 0
    assert "in its queue" in screen
    assert (double.items("pods"), cluster_leases()) == ([], [])
    assert_gone(double)


@pytest.mark.extended
def test_rays_autoscaler_grows_a_group_from_zero(double, start):
    cluster = ray_cluster(group("trainers", gpus=2), group("data", 0, 1, cpu="2"), enableInTreeAutoscaling=True)
    settings = {"ingest.rows": 256, "ingest.repeats": 1, "ingest.placement": "data-nodes"}
    with watching_sockets() as (listening, peers), start("ingest/autoscaling", cluster, settings) as process:
        status, record, screen = ending(process)
    assert status == 0, screen
    ingest = record.stage("ingest")
    assert [ingest.metric(f"cluster.{which}_data_nodes").value for which in ("initial", "peak")] == [0, 1]
    assert ingest.details["data_task_nodes"] == {"data": 1}
    assert [(address, name) for address, name in listening | peers if not is_loopback(address)] == []
    assert_gone(double)


@pytest.mark.extended
def test_a_head_that_works_and_is_killed_for_memory_is_named(double, start):
    cluster = ray_cluster(head={"template": small()["spec"]["workerGroupSpecs"][0]["template"]})
    settings = {"stages": "[tpu]", "code.benchmarks": "{tpu: theirs:wait_for_a_tpu}", "deadlines.retries": 0}
    with start("nightly", cluster, settings) as process:
        await_job(process, "tpu", double)
        [head] = double.pods("headgroup")
        double.statuses["headgroup"] = {"phase": "Pending"}
        double.end_pod(head, OOM)
        status, record, screen = ending(process)
    assert status == 1, screen
    assert (
        f"{head['metadata']['name']} on node-1 was killed for using more memory" in record.stage("tpu").failure.message
    )
    assert_gone(double)


def guards():
    return [process for process in our_processes() if "nighttrain.cluster.guard" in process.cmdline()]


def test_the_guard_ends_the_cluster_of_a_killed_run(double, start):
    double.runs_ray, double.statuses["data"] = False, {"phase": "Pending"}
    with start("ingest/fixed", small(), {}) as process:
        wait_until(lambda: double.pods("data") or process.poll() is not None, "the pods")
        assert process.poll() is None, ending(process)[2]
        process.send_signal(signal.SIGKILL)
    assert_gone(double)
    wait_until(lambda: not cluster_leases() and not guards(), "the guard to finish")


@pytest.mark.extended
def test_kubernetes_ends_the_cluster_on_time_when_the_run_and_its_guard_are_killed(double, start):
    deadlines = {"deadlines.provision_s": 90, "deadlines.benchmark_s": 20, "deadlines.judge_s": 1}
    settings = {"stages": "[tpu]", "code.benchmarks": "{tpu: theirs:wait_for_a_tpu}", **deadlines}
    with start("nightly", ray_cluster(group("trainers", gpus=1)), settings) as process:
        await_job(process, "tpu", double)
        [lease], [guard] = cluster_leases(), guards()
        guard.kill()
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not double.items("rayclusters"), "the expiry", 600, 0.5)
    late_s = (datetime.now(UTC) - lease.expires_at).total_seconds()
    print(f"The RayCluster was deleted {late_s:.1f} s after its lease expired.")
    assert late_s > -2  # the Job counts whole seconds
    assert_gone(double)
    assert (cluster_leases()[0].cluster_id, names(double)) == (lease.cluster_id, set())
    assert [one.cluster_id for one in reap().removed] == [lease.cluster_id]
