import itertools
from datetime import UTC, datetime

import pytest

from nighttrain.cluster.lease import our_leases
from nighttrain.cluster.providers.aws import teardown
from nighttrain.cluster.providers.aws.ec2 import Instance, tags_of
from nighttrain.cluster.providers.aws.provider import AWS
from nighttrain.cluster.teardown import end, reap
from nighttrain.errors import InfrastructureError
from tests.cluster.aws.cloud import DENIED, OUTAGE


@pytest.fixture
def start(cloud, lease):
    return lambda kind, **request: cloud.start(tags_of(lease) | {"ray-node-type": kind}, **request)


def terminated(cloud):
    return [{v for k, v in call.items() if k.startswith("InstanceId.")} for call in cloud.calls("TerminateInstances")]


def test_the_head_goes_first_with_nothing_but_the_lease(cloud, nodes, lease, start):
    worker, head, stopped = start("worker"), start("head"), start("worker")
    cloud.ec2.stop_instances(InstanceIds=[stopped])
    assert AWS.list_nodes(lease) == [head, *sorted([worker, stopped])]
    end(lease)
    assert terminated(cloud) == [{head}, {worker, stopped}]
    assert (cloud.alive(), AWS.list_nodes(lease), our_leases(), nodes.calls()) == ({}, [], [], [])
    end(lease)


def test_nobody_elses_instances_are_touched(cloud, lease, start):
    others = {
        cloud.start(tags_of(lease) | {"nighttrain:installation": "another"}),
        cloud.start(tags_of(lease) | {"nighttrain:cluster": "another"}),
        cloud.start({"ray-cluster-name": f"nighttrain-{lease.cluster_id}", "ray-node-type": "head"}),
    }
    start("head")
    end(lease)
    assert set(cloud.alive()) == others


def test_workers_that_the_autoscaler_creates_during_teardown_go_too(cloud, lease, start):
    start("head")
    late = []
    cloud.after = lambda call: call["Action"] == "TerminateInstances" and len(late) < 3 and late.append(start("worker"))
    end(lease)
    assert (len(late), cloud.alive()) == (3, {})


def test_a_head_that_is_shutting_down_is_watched_for_what_it_still_launches(cloud, lease, start, monkeypatch):
    rounds, real = itertools.count(), teardown.instances

    def with_a_slow_head(*arguments):
        if (number := next(rounds)) == 5:
            start("worker")
        return [Instance("i-0", "shutting-down", True, "head", False, {})] if number <= 5 else real(*arguments)

    monkeypatch.setattr(teardown, "instances", with_a_slow_head)
    monkeypatch.setattr(teardown, "SETTLE_S", 0)
    end(lease)
    assert len(terminated(cloud)) == 1


def test_a_head_that_takes_long_to_shut_down_is_no_failure(lease, monkeypatch):
    monkeypatch.setattr(teardown, "instances", lambda *_: [Instance("i-0", "shutting-down", True, "head", False, {})])
    monkeypatch.setattr(teardown, "DYING_HEAD_S", 0.1)
    monkeypatch.setattr(teardown, "DEADLINE_S", 0)
    end(lease)


@pytest.mark.parametrize(
    ("action", "error"),
    [
        ("DescribeInstances", OUTAGE),
        ("TerminateInstances", OUTAGE),
        ("TerminateInstances", ("InvalidInstanceID.NotFound", "too new")),
    ],
)
def test_passing_trouble_is_outlasted(cloud, lease, start, action, error):
    start("head")
    tries = itertools.count()
    cloud.before = lambda call: error if call["Action"] == action and next(tries) < 4 else None
    end(lease)
    assert not cloud.alive()


def test_what_will_not_go_is_named_with_the_command_and_spares_no_other(cloud, lease, start):
    start("head"), start("worker")
    protected = start("worker")
    cloud.before = lambda call: ("OperationNotPermitted", "It is protected") if protected in call.values() else None
    with pytest.raises(InfrastructureError, match="nighttrain cluster reap") as raised:
        end(lease)
    assert f"`aws ec2 terminate-instances --region us-west-2 --instance-ids {protected}`" in str(raised.value)
    assert (list(cloud.alive()), our_leases()) == ([protected], [lease])


@pytest.mark.parametrize("error", [DENIED, OUTAGE])
def test_a_cluster_that_cannot_be_listed_does_not_count_as_gone(cloud, lease, monkeypatch, error):
    monkeypatch.setattr(teardown, "DEADLINE_S", 0.2)
    cloud.refuse("DescribeInstances", error)
    with pytest.raises(InfrastructureError, match=f"{error[0]}.*Name=tag:nighttrain:cluster,Values={lease.cluster_id}"):
        end(lease)
    assert our_leases() == [lease]


def test_nor_does_one_in_another_account(lease):
    with pytest.raises(InfrastructureError, match="it is in the AWS account 999, but these credentials are for 1234"):
        end(lease.model_copy(update={"place": lease.place | {"account": "999"}}))
    assert our_leases() == [lease]


def test_reaping_waits_for_the_expiry_and_works_from_the_stored_lease(cloud, lease, start, storage):
    head = start("head")
    assert reap(storage) == ([], [])
    assert list(cloud.alive()) == [head]
    expired = lease.model_copy(update={"expires_at": datetime.now(UTC)})
    lease.release_cluster()
    (storage / "leases" / f"{lease.cluster_id}.json").write_bytes(expired.model_dump_json().encode())
    assert reap(storage) == ([expired], [])
    assert not cloud.alive()
