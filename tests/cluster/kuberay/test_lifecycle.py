"""Launches and teardowns on a real control plane. The double's pods run no Ray here."""

import json
import math
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from nighttrain.cluster import provision
from nighttrain.cluster.providers.kuberay import launch, provider
from nighttrain.cluster.providers.kuberay.provider import KUBERAY
from nighttrain.cluster.providers.state import ClusterState
from nighttrain.cluster.teardown import end, leases_of, reap, tear_down
from nighttrain.errors import InfrastructureError
from nighttrain.storage import Location
from tests.cluster.kuberay.clusters import group, ray_cluster, small, template
from tests.cluster.kuberay.double import Double
from tests.support.commands import nighttrain, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("token")]
KINDS = ("rayclusters", "jobs", "pods", "secrets", "configmaps", "services")
OOM = {"containerStatuses": [{"name": "ray", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]}


class Run:
    def __init__(self, storage):
        self.id, self.storage = uuid.uuid4().hex, storage

    def connect(self, plan, timeout_s=120, lifetime_s=7200):
        return provision.ensure_cluster(self.id, plan, self.storage, timeout_s=timeout_s, lifetime_s=lifetime_s)

    @property
    def lease(self):
        [lease] = leases_of(self.id)
        return lease


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(provision, "start_guard", lambda lease: None)
    monkeypatch.setattr(launch, "POLL_S", 0.2)
    monkeypatch.setattr(provider, "POLL_S", 0.1)
    yield (run := Run(Location(uri=str(tmp_path / "storage"))))
    for lease in leases_of(run.id):
        ClusterState(lease.cluster_id).remove()
        lease.release_cluster()


def names(double):
    return {f"{kind}/{one['metadata']['name']}" for kind in KINDS for one in double.items(kind)}


def assert_gone(double, but=frozenset()):
    wait_until(lambda: names(double) == but, "the garbage collector", 120)


def test_a_cluster_comes_is_found_again_and_goes_without_touching_theirs(double, plan_of, run):
    script = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "script"}, "data": {"a.py": "pass"}}
    cluster = small(volumes=[{"name": "script", "configMap": {"name": "script"}}])
    double.call("POST", "configmaps", script)
    (other := Run(run.storage)).connect(plan_of(ray_cluster()))
    theirs = names(double)

    plan = plan_of(cluster, script)
    api, lease = run.connect(plan), run.lease
    name = f"nighttrain-{lease.cluster_id}"
    assert api.address.endswith(f"/services/{name}-head-svc:8265/proxy")
    assert len(api.live_nodes()) == len(KUBERAY.list_nodes(lease)) == 3
    assert double.pods("trainers")[0]["spec"]["volumes"][0]["configMap"]["name"] == f"{name}-script"
    assert double.call("GET", f"configmaps/{name}-script")["data"] == script["data"]
    assert provision.observe_cluster(run.id)["image of trainers"] == "sha256:1"
    assert run.connect(plan).address == api.address
    assert api.headers["X-Ray-Authorization"].split()[1] not in lease.model_dump_json()

    tear_down(run.id, run.storage)
    assert (double.pods("trainers"), leases_of(run.id, run.storage)) == ([], [])
    assert_gone(double, but=theirs)
    tear_down(other.id, other.storage)
    assert_gone(double, but={"configmaps/script"})


@pytest.mark.usefixtures("in_a_pod")
def test_a_pod_goes_straight_to_the_head_and_a_laptop_can_end_its_cluster(plane, double, plan_of, run, monkeypatch):
    api = run.connect(plan_of(small()))
    assert (api.address.startswith("http://127.0.0.1:"), len(api.live_nodes())) == (True, 3)
    monkeypatch.setenv("KUBECONFIG", str(plane.folder / "admin"))
    elsewhere = {"owner": run.lease.owner.model_copy(update={"host": "a-pod"})}
    end(run.lease.model_copy(update=elsewhere | {"place": run.lease.place | {"server": "https://in-cluster"}}))
    assert_gone(double)


def test_another_api_server_is_not_taken_for_an_empty_one(double, plan_of, run):
    run.connect(plan_of(small()))
    lease = run.lease.update(place=run.lease.place | {"server": "https://other", "uid": "other"})
    with pytest.raises(InfrastructureError, match="was not removed: it is on the Kubernetes API server https://other"):
        end(lease)
    assert (len(double.items("rayclusters")), run.lease.cluster_id) == (1, lease.cluster_id)
    end(lease.update(expires_at=datetime.now(UTC) - timedelta(hours=2)))
    assert leases_of(run.id) == []


def test_a_cluster_that_cannot_be_reached_is_listed_and_hides_no_other(double, plan_of, run, tmp_path):
    run.connect(plan_of(small()))
    other = Run(run.storage)
    other.connect(plan_of(small()))
    place = other.lease.place
    other.lease.update(place=place | {"server": "https://other", "uid": "other"})
    listed = {one["run_id"]: one for one in json.loads(nighttrain("cluster", "list", "--json", cwd=tmp_path).stdout)}
    end(other.lease.update(place=place))
    assert len(listed[run.id]["nodes"]) == 3
    assert "https://other" in listed[other.id]["error"]


def test_the_cluster_of_a_dead_run_is_reaped(double, plan_of, run):
    run.connect(plan_of(small()))
    lease = run.lease.update(owner=run.lease.owner.model_copy(update={"started": -1}))
    assert lease.cluster_id in [one.cluster_id for one in reap(run.storage).removed]
    assert_gone(double)


def test_kubernetes_ends_a_cluster_whose_time_is_up(double, plan_of, run):
    run.connect(plan_of(small()), lifetime_s=600)
    [job] = double.items("jobs")
    assert 540 < job["spec"]["activeDeadlineSeconds"] <= 600
    double.call("PATCH", f"jobs/{job['metadata']['name']}", {"spec": {"activeDeadlineSeconds": 1}})
    assert_gone(double)
    assert "has been deleted" in provision.why_nodes_are_missing(run.id)
    assert KUBERAY.connect(run.lease, 5) is None


def test_no_cluster_is_launched_unless_its_timer_runs(double, plan_of, run, monkeypatch):
    job = launch.manifest.expiry_job
    monkeypatch.setattr(launch, "TIMER_START_S", 1)
    monkeypatch.setattr(
        launch.manifest, "expiry_job", lambda *a: job(*a) | {"spec": job(*a)["spec"] | {"suspend": True}}
    )
    with pytest.raises(InfrastructureError, match="has not started the Job"):
        run.connect(plan_of(small()))
    assert names(double) == set()


def waiting(reason, message):
    return {"containerStatuses": [{"name": "ray", "state": {"waiting": {"reason": reason, "message": message}}}]}


@pytest.mark.parametrize(
    ("trainers", "status", "expected"),
    [
        ({"gpus": 9}, None, "trainers-.* is unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu"),
        ({}, waiting("ErrImagePull", "manifest unknown"), "on node-1 has ErrImagePull: manifest unknown"),
        ({}, waiting("CreateContainerConfigError", 'secret "hf" not found'), 'secret "hf" not found'),
        ({}, OOM | {"phase": "Failed"}, r"crash loop: the container ray of the pod .*trainers.* \(OOMKilled\)"),
    ],
)
def test_a_hopeless_launch_fails_with_the_reason(double, plan_of, run, monkeypatch, trainers, status, expected):
    monkeypatch.setattr(launch, "PATIENCE_S", launch.PATIENCE_S | {"image": 0, "mount": 0})
    double.statuses["trainers"] = status
    with pytest.raises(InfrastructureError, match=expected) as error:
        run.connect(plan_of(small(**trainers), capacity_wait_s=0))
    assert "was not up within" not in str(error.value)
    assert leases_of(run.id, run.storage) == []
    assert_gone(double)


def test_evictions_during_a_launch_are_no_crash_loop(double, plan_of, run):
    double.statuses["trainers"] = {"phase": "Failed", "reason": "Evicted", "message": "The node is being drained."}
    with ThreadPoolExecutor() as pool:
        launching = pool.submit(run.connect, plan_of(small()))
        wait_until(
            lambda: launching.done() or len(provision.lost_nodes(run.id)) > 4 * launch.MOST_CRASHES, "losses", 60
        )
        del double.statuses["trainers"]
        launching.result()
    assert len(provision.lost_nodes(run.id)) > launch.MOST_CRASHES


def test_a_quota_that_runs_out_fails_the_launch(double, plan_of, run, monkeypatch):
    monkeypatch.setattr(launch, "PATIENCE_S", launch.PATIENCE_S | {"refused": 0})
    plan = plan_of(small())
    double.call("POST", "resourcequotas", {"metadata": {"name": "team"}, "spec": {"hard": {"pods": "1"}}})
    wait_until(lambda: double.call("GET", "resourcequotas/team")["status"].get("used"), "the quota to be counted", 60)
    with pytest.raises(InfrastructureError, match=r"KubeRay cannot create a pod: .*exceeded quota: team"):
        run.connect(plan)
    assert_gone(double)


def test_an_absent_operator_is_named(plane, namespace, plan_of, run, monkeypatch):
    monkeypatch.setattr(launch, "PATIENCE_S", launch.PATIENCE_S | {"operator": 0})
    with pytest.raises(InfrastructureError, match=f"check that its operator watches the namespace {namespace}"):
        run.connect(plan_of(small()))
    assert_gone(Double(plane, namespace))


def test_a_node_that_is_on_its_way_is_waited_for(double, plan_of, run):
    run.connect(
        plan_of(
            ray_cluster(
                group("data", 0, 1, nodeSelector={"no": "node"}), group("gpu", gpus=1), enableInTreeAutoscaling=True
            )
        )
    )
    [cluster] = double.items("rayclusters")
    cluster["spec"]["workerGroupSpecs"][1]["replicas"] = 1
    double.call("PATCH", f"rayclusters/{cluster['metadata']['name']}", {"spec": cluster["spec"]})
    reason = wait_until(lambda: provision.why_nodes_are_missing(run.id), "the scheduler", 60)
    assert "is unschedulable: 0/1 nodes are available: 1 node(s) didn't match Pod's node affinity" in reason

    def patience():
        kubernetes, cluster_id = launch.Kubernetes.of(run.lease), run.lease.cluster_id
        [problem] = launch.diagnosis.problems(kubernetes, cluster_id, launch.diagnosis.look(kubernetes, cluster_id))
        return launch.PATIENCE_S.get(problem.cause)

    assert patience() is None  # kuberay.capacity_wait_s
    double.event(double.pods("data")[0], "TriggeredScaleUp", "pod triggered scale-up")
    assert patience() == math.inf


def test_time_in_a_queue_is_counted_apart_and_does_not_prolong_the_expiry(double, plan_of, run, monkeypatch):
    double.is_admitting, plan = False, plan_of(small(), queue="night")
    assert (plan.queue_s, plan_of(small()).queue_s) == (3600, 0)
    looks, look = threading.Semaphore(0), launch.diagnosis.look

    def counting(*arguments):
        if (seen := look(*arguments)).is_queued:
            looks.release()
        return seen

    monkeypatch.setattr(launch.diagnosis, "look", counting)
    with ThreadPoolExecutor() as threads:
        connecting = threads.submit(run.connect, replace(plan, on_queued=(waits := []).append))
        assert all(looks.acquire(timeout=60) for _ in range(3))
        assert KUBERAY.list_nodes(run.lease) == [f"nighttrain-{run.lease.cluster_id}"]
        double.is_admitting = True
        connecting.result()
    queued_s = sum(waits)
    assert queued_s >= 2 * launch.POLL_S
    assert double.items("jobs")[0]["spec"]["activeDeadlineSeconds"] == pytest.approx(3600 + queued_s, abs=60)

    double.is_admitting = False
    assert "preempts" in wait_until(lambda: provision.why_nodes_are_missing(run.id), "the suspension", 60)


def test_a_queue_that_never_admits_is_named(double, plan_of, run):
    double.is_admitting = False
    plan = plan_of(ray_cluster(metadata={"labels": {"kueue.x-k8s.io/queue-name": "night"}}))
    waits = []
    with pytest.raises(InfrastructureError, match=r"it has waited \d+ s in the queue night"):
        run.connect(replace(plan, queue_s=1, on_queued=waits.append), timeout_s=6)
    assert sum(waits) > 0, "the next try's deadline must not count it"
    assert_gone(double)


def test_lost_pods_are_named_although_they_have_been_replaced(double, plan_of, run):
    run.connect(plan_of(ray_cluster(group("trainers", gpus=1), group("data", 3), head={"template": template()})))
    [trainer], (first, second, third) = double.pods("trainers"), double.pods("data")
    double.call("DELETE", f"pods/{first['metadata']['name']}")  # as when a group shrinks, which is no loss
    double.end_pod(trainer, OOM)
    double.end_pod(second, {"reason": "Evicted", "message": "The node was low on resource: memory."})
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": third["metadata"]["name"]}}
    double.call("POST", f"pods/{third['metadata']['name']}/eviction", eviction)  # as `kubectl drain` does
    wait_until(lambda: len(provision.lost_nodes(run.id)) >= 3, "the losses", 60)
    killed, pressed, drained = provision.lost_nodes(run.id)
    assert f"{trainer['metadata']['name']} on node-1 was killed for using more memory than its limit" in killed
    assert f"{second['metadata']['name']} on node-1 was ended by Kubernetes (Evicted): The node was low" in pressed
    assert f"{third['metadata']['name']} on node-1 was evicted (EvictionByEvictionAPI)" in drained
