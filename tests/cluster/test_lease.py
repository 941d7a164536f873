import os
import stat
import time
from types import SimpleNamespace

import pytest

from nighttrain.cluster import guard
from nighttrain.cluster.lease import (
    SILENT_OWNER_S,
    FlowRun,
    Lease,
    abandoned_runs,
    cluster_leases,
    installation_id,
    our_leases,
)
from nighttrain.cluster.processes import ProcessId
from nighttrain.cluster.providers.local.state import LocalCluster
from nighttrain.cluster.provision import refuse_if_running
from nighttrain.cluster.teardown import end, reap, tear_down
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.storage import Location
from tests.support.commands import wait_until

FLOW_RUN = FlowRun(id="flow-run", count=1, request={"overrides": {"notify.webhook": "a secret"}})


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """These tests list every lease, and a run that another test has killed leaves one."""
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path / "own home"))


def take(run_id, provider, storage, lifetime_s, **place):
    return Lease(run_id=run_id, storage=storage).add_cluster(provider, lifetime_s, place)


def test_only_our_own_expired_or_ownerless_clusters_are_reaped(place):
    live, expired = (take(name, "local", place, seconds) for name, seconds in [("live", 600), ("expired", -1)])
    dead_owner = live.owner.model_copy(update={"started": 0})
    stored = {
        "ownerless": {"owner": dead_owner},
        "elsewhere": {"owner": dead_owner.model_copy(update={"host": "another"})},
        "foreign": {"owner": dead_owner, "installation": "another", "home": "another"},
        "newer": {"owner": dead_owner, "version": 2},
    }
    for name, changes in stored.items():
        lease = live.model_copy(update={"run_id": name, "cluster_id": name, **changes})
        (place / f"leases/{name}.json").write_bytes(lease.model_dump_json().encode())
    (place / "leases/damaged.json").write_bytes(b"{")

    assert {lease.run_id for lease in reap(place).removed} == {expired.run_id, "ownerless"}
    tear_down("live", place)
    left = [file.name for file in (place / "leases").children()]
    assert left == ["damaged.json", "elsewhere.json", "foreign.json", "newer.json"]


def test_an_owner_on_another_host_is_dead_only_once_its_local_heartbeat_has_stopped(place):
    lease = take("run", "local", place, 600)
    moved, local = (
        lease.model_copy(update={"owner": lease.owner.model_copy(update={"host": "another"})}),
        lease.file,
    )
    assert not moved.is_orphaned()
    os.utime(local, (0, 0))
    assert (moved.is_orphaned(), lease.is_orphaned()) == (True, False)
    lease.release_cluster()


def test_a_run_with_a_new_home_reaps_an_earlier_one_once_its_stored_heartbeat_has_stopped(place, tmp_path, monkeypatch):
    """As under a Docker or Kubernetes worker, where even the host's name and the pid may be the same."""
    monkeypatch.setattr("nighttrain.cluster.lease.STORED_HEARTBEAT_S", 0.05)
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path / "first"))
    first = take("first", "local", place, 3600)
    file = first.file
    monkeypatch.setattr(Lease, "file", property(lambda lease: file if lease.id == first.id else tmp_path / lease.id))
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path / "second"))
    [stored] = our_leases(place)
    wait_until(lambda: our_leases(place)[0].heartbeat_at > stored.heartbeat_at, "a heartbeat", 30, 0.05)
    assert (installation_id(place), reap(place).removed) == (first.installation, [])
    assert not stored.model_copy(update={"owner": stored.owner.model_copy(update={"started": 0})}).is_orphaned()

    later = time.time() + SILENT_OWNER_S + 60
    monkeypatch.setattr("nighttrain.cluster.lease.time", SimpleNamespace(time=lambda: later, sleep=time.sleep))
    assert not stored.model_copy(update={"heartbeat_at": None}).is_orphaned()  # an older release beats in its home
    assert [lease.run_id for lease in reap(place).removed] == ["first"]
    wait_until(lambda: not our_leases(place), "the lease to stay released", 30)


def test_a_cluster_that_will_not_go_is_named_keeps_its_lease_and_spares_no_other(place, monkeypatch):
    monkeypatch.setattr("nighttrain.cluster.providers.attach.provider.STOP_TIMEOUT_S", 0)
    stuck = take("stuck", "attach", place, 600, address="http://127.0.0.1:9", python="python")
    dead = stuck.model_copy(update={"owner": stuck.owner.model_copy(update={"started": 0})})
    stuck.file.write_text(dead.model_dump_json())
    expired = take("expired", "local", place, -1)
    removed, [failure] = reap(place)
    assert (removed, our_leases(place)) == ([expired], [dead])
    assert failure.startswith(f"cluster {stuck.cluster_id} of run stuck was not removed")
    assert failure.endswith("nighttrain cluster reap")
    stuck.release_cluster()


def test_a_run_that_another_process_is_running_is_neither_joined_nor_torn_down(place):
    lease = take("run", "local", place, 600)
    theirs = lease.model_copy(update={"owner": ProcessId.of(os.getppid())})
    lease.file.write_text(theirs.model_dump_json())
    with pytest.raises(InputError, match="still going"):
        refuse_if_running("run", place)
    tear_down("run", place)
    assert our_leases(place) == [theirs]
    lease.release_cluster()


def test_teardown_works_from_the_stored_copy_alone(place):
    lease = take("run", "local", place, 600)
    lease.file.unlink()
    assert [one.model_copy(update={"heartbeat_at": None}) for one in our_leases(place)] == [lease]
    tear_down("run", place)
    assert our_leases(place) == []


def test_the_guard_finds_its_lease_under_a_relative_home(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NIGHTTRAIN_HOME", "state")
    guard.start_guard(take("expired", "local", place, -1))
    assert wait_until(lambda: not our_leases(), "the guard to end the lease", 60)


def test_the_guard_tries_until_the_cluster_is_gone(place, monkeypatch):
    errors = [InfrastructureError("EC2 is down"), OSError("no network")]

    def terminate(*_):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(LocalCluster, "destroy", terminate)
    monkeypatch.setattr(guard._end_if_orphaned.retry, "sleep", lambda _: None)
    monkeypatch.setattr(guard, "POLL_S", 0)
    guard.main(take("expired", "local", place, -1).cluster_id)
    assert (errors, our_leases(place)) == ([], [])


def test_the_guard_outlasts_a_home_that_cannot_be_read(place, monkeypatch):
    lease, children, errors = take("expired", "local", place, -1), Location.children, [InfrastructureError("stale")]

    def flaky(folder):
        if errors:
            raise errors.pop()
        return children(folder)

    monkeypatch.setattr(Location, "children", flaky)
    monkeypatch.setattr(guard._end_if_orphaned.retry, "sleep", lambda _: None)
    monkeypatch.setattr(guard, "POLL_S", 0)
    guard.main(lease.cluster_id)
    assert (errors, our_leases(place)) == ([], [])


@pytest.fixture
def held(place):
    return Lease(run_id="run", storage=place).update(flow_run=FLOW_RUN).add_cluster("local", 600, {})


def test_a_runs_request_is_for_its_owner_alone_even_in_a_shared_home(place, tmp_path, monkeypatch, request):
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    tmp_path.chmod(0o2770)
    held = request.getfixturevalue("held")
    [stored] = (place / "leases").children()
    assert (b"a secret" in held.file.read_bytes(), b"a secret" in stored.read_bytes()) == (True, False)
    assert stat.S_IMODE(held.file.stat().st_mode) == 0o600
    assert held.file.parent.stat().st_mode & stat.S_IRGRP


@pytest.mark.parametrize("is_cluster_first", [True, False])
def test_a_dead_runs_cluster_and_flow_run_are_each_released_once_in_either_order(held, place, is_cluster_first):
    assert abandoned_runs() == []
    held.update(owner=held.owner.model_copy(update={"host": "a container that is gone"}))
    os.utime(held.file, (0, 0))
    if is_cluster_first:
        assert len(reap(place).removed) == 1
    [dead] = abandoned_runs()
    assert (dead.release_flow_run(), dead.release_flow_run(), abandoned_runs()) == (True, False, [])
    assert len(reap(place).removed) == (0 if is_cluster_first else 1)
    assert our_leases(place) == []


def test_a_late_teardown_of_a_replaced_cluster_keeps_the_lease_of_its_successor(held, place):
    end(held)
    assert held.update(attempt=1).cluster_id == ""
    successor = held.add_cluster("local", 600, {})
    end(held)
    assert cluster_leases(place) == our_leases() == [successor]
    end(successor)
    held.release_flow_run()
    assert our_leases(place) == []


def test_a_lease_file_of_the_first_release_is_removed_with_its_cluster(place):
    lease = take("run", "local", place, -1)
    first_keys = {"version", "installation", "run_id", "cluster_id", "provider", "owner", "expires_at", "storage"}
    lease.release_cluster()
    lease.file.with_stem(lease.cluster_id).write_text(lease.model_dump_json(include=first_keys))
    assert ([one.cluster_id for one in reap().removed], our_leases()) == ([lease.cluster_id], [])
