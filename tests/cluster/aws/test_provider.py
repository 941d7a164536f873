"""From the moment that the head runs. A stand-in takes the place of Ray's launcher; test_ray_launcher.py has Ray's."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from nighttrain.cluster.lease import our_leases
from nighttrain.cluster.providers.aws import diagnosis, launch, provider
from nighttrain.cluster.providers.aws.provider import AWS
from nighttrain.cluster.providers.aws.state import AwsCluster
from nighttrain.cluster.providers.readiness import missing_nodes
from nighttrain.cluster.teardown import reap, tear_down
from nighttrain.errors import InfrastructureError, InputError
from tests.cluster.aws.cloud import DENIED, NO_CAPACITY, OUTAGE, QUOTA
from tests.cluster.aws.nodes import wait_for

pytestmark = pytest.mark.usefixtures("quick_launcher")


def head_of(cloud):
    (head,) = [one for one in cloud.alive().values() if one["Tags"]["ray-node-type"] == "head"]
    return head


def once_data_node_exists(cloud, act):
    def after(call):
        if call["Action"] == "RunInstances" and call["InstanceType"] == "r6i.4xlarge":
            act(head_of(cloud))

    cloud.after = after


@pytest.mark.slow
def test_the_tunnel_is_reused_comes_back_by_itself_and_is_reopened(cloud, nodes, plan, ensure):
    one = plan(ssh_proxy_command="ssh -W %h:%p bastion")
    api = ensure(one)
    assert ensure(one).address == api.address
    (tunnel,) = nodes.calls(" -L ")
    assert "ProxyCommand=ssh -W %h:%p bastion -N -L 127.0.0.1:" in tunnel["line"]

    os.kill(tunnel["pid"], signal.SIGKILL)
    wait_for(lambda: len(nodes.calls(" -L ")) == 2 and not missing_nodes(api, one.layout))

    (lease,) = our_leases()
    AwsCluster(lease.cluster_id).stop("tunnel")
    cloud.refuse("DescribeInstances", OUTAGE)
    with pytest.raises(InfrastructureError, match="an outage"):  # which is no reason to replace the cluster
        ensure(one)
    cloud.reset()
    assert not missing_nodes(ensure(one), one.layout)
    assert our_leases() == [lease]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["terminated", "unreachable"])
def test_a_cluster_whose_head_is_lost_is_replaced(cloud, nodes, plan, ensure, monkeypatch, loss):
    monkeypatch.setattr(provider, "RECONNECT_S", 0.2)
    ensure(plan())
    (lost,), head = cloud.clusters(), head_of(cloud)
    AwsCluster(lost).stop("tunnel")
    if loss == "terminated":
        cloud.ec2.terminate_instances(InstanceIds=[head["InstanceId"]])
    else:
        nodes.behave(on=f"@{head['PrivateIpAddress']}", status=255)
        cloud.after = lambda call: call["Action"] == "TerminateInstances" and nodes.behave()
    ensure(plan())
    assert len(cloud.clusters()) == 1
    assert lost not in cloud.clusters()


@pytest.mark.parametrize(
    ("error", "wait_s", "kind", "cause"),
    [
        (NO_CAPACITY, 0, InfrastructureError, "no capacity"),
        (QUOTA, 3600, InfrastructureError, "a quota"),
        (DENIED, 3600, InputError, "a missing permission"),
    ],
)
def test_a_refused_group_is_named_with_the_cause(cloud, plan, ensure, error, wait_s, kind, cause):
    cloud.refuse("RunInstances", error, InstanceType="g4dn.xlarge")
    with pytest.raises(kind, match=rf"group my trainers \(1 × g4dn.xlarge; it has 0\).*: {cause} \({error[0]}"):
        ensure(plan(capacity_wait_s=wait_s), timeout_s=3600)
    assert (cloud.alive(), our_leases()) == ({}, [])


@pytest.mark.slow
def test_capacity_is_waited_for_and_later_refusals_can_be_explained(cloud, plan, ensure):
    tries = itertools.count()
    cloud.before = lambda call: NO_CAPACITY if call.get("InstanceType") == "r6i.4xlarge" and next(tries) < 5 else None
    ensure(plan())
    assert "The autoscaler could not launch group loaders: no capacity" in AWS.why_nodes_are_missing(*our_leases())


@pytest.mark.slow
def test_a_node_that_never_joins_fails_by_the_deadline(cloud, nodes, plan, ensure, monkeypatch):
    def missing(*arguments):
        reports.append(missing_nodes(*arguments))
        return reports[-1]

    reports, nodes.never_join = [], {"data-1"}
    monkeypatch.setattr(launch, "missing_nodes", missing)
    monkeypatch.setattr(launch.Launch, "_is_late", lambda _: reports[-1].startswith("group loaders"))
    with pytest.raises(InfrastructureError, match="not up within 180 s: group loaders has 0 of 1 nodes"):
        ensure(plan())
    assert not cloud.alive()


@pytest.mark.slow
def test_a_tunnel_that_never_opens_fails_by_the_deadline(cloud, nodes, plan, ensure):
    nodes.behave(on=" -L ", hangs=True)
    with pytest.raises(InfrastructureError, match=r"not up within \d s: the Ray head .* does not answer"):
        ensure(plan(), timeout_s=3)
    assert not cloud.alive()


@pytest.mark.slow
def test_a_node_whose_setup_keeps_failing_ends_the_launch(cloud, nodes, plan, ensure):
    def fail(head):
        (node,) = [id for id, one in cloud.alive().items() if one["InstanceType"] == "r6i.4xlarge"]
        nodes.log(head, f"Ray installation failed on instance {node}\n" * 3 + "No space left on device")

    nodes.never_join = {"data-1"}
    once_data_node_exists(cloud, fail)
    with pytest.raises(InfrastructureError, match=r"(?s)of group loaders could not be set up.*No space left"):
        ensure(plan())


@pytest.mark.slow
def test_an_autoscaler_that_may_not_tag_ends_the_launch(nodes, plan, ensure, monkeypatch):
    nodes.never_join = {"train-0", "data-1"}
    monkeypatch.setattr(diagnosis, "UNTOUCHED_S", 0)
    with pytest.raises(InfrastructureError, match=r"group my trainers.*a missing permission.*ec2:CreateTags"):
        ensure(plan())


@pytest.mark.slow
def test_a_head_that_is_terminated_meanwhile_ends_the_launch(cloud, nodes, plan, ensure):
    once_data_node_exists(cloud, lambda head: cloud.ec2.terminate_instances(InstanceIds=[head["InstanceId"]]))
    with pytest.raises(InfrastructureError, match="the head was terminated"):
        ensure(plan())
    assert not cloud.alive()


def test_two_runs_side_by_side(cloud, plan, ensure, storage):
    one = plan()
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda run_id: ensure(one, run_id), ["run-1", "run-2"])
    assert first.address != second.address
    assert first.headers != second.headers
    kept = {id for id, instance in cloud.alive().items() if instance["Tags"]["nighttrain:run"] == "run-2"}
    assert reap(storage) == ([], [])
    tear_down("run-1", storage)
    assert (set(cloud.alive()), len(kept)) == (kept, 3)
    assert not missing_nodes(second, one.layout)
    tear_down("run-2", storage)
    assert not cloud.alive()
