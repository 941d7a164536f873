import os

import pytest

from nighttrain.cluster import guard
from nighttrain.cluster.lease import Lease, our_leases
from nighttrain.cluster.lifecycle import reap, refuse_if_running, start_guard, tear_down
from nighttrain.cluster.providers.local.provider import LocalProvider
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.home import home
from nighttrain.processes import ProcessId
from tests.support.commands import wait_until


def test_only_our_own_expired_or_ownerless_clusters_are_reaped(place):
    live, expired = (Lease.take(name, "local", place, seconds) for name, seconds in [("live", 600), ("expired", -1)])
    dead_owner = live.owner.model_copy(update={"started": 0})
    stored = {
        "ownerless": {"owner": dead_owner},
        "elsewhere": {"owner": dead_owner.model_copy(update={"host": "another"})},
        "foreign": {"owner": dead_owner, "installation": "another"},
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
    lease = Lease.take("run", "local", place, 600)
    moved, local = (
        lease.model_copy(update={"owner": lease.owner.model_copy(update={"host": "another"})}),
        home() / f"leases/{lease.cluster_id}.json",
    )
    assert not moved.is_orphaned()
    os.utime(local, (0, 0))
    assert (moved.is_orphaned(), lease.is_orphaned()) == (True, False)
    lease.release()


def test_a_cluster_that_will_not_go_is_named_keeps_its_lease_and_spares_no_other(place, monkeypatch):
    monkeypatch.setattr("nighttrain.cluster.providers.attach.provider.STOP_TIMEOUT_S", 0)
    stuck = Lease.take("stuck", "attach", place, 600, address="http://127.0.0.1:9", python="python")
    dead = stuck.model_copy(update={"owner": stuck.owner.model_copy(update={"started": 0})})
    (home() / f"leases/{stuck.cluster_id}.json").write_text(dead.model_dump_json())
    expired = Lease.take("expired", "local", place, -1)
    removed, [failure] = reap(place)
    assert (removed, our_leases(place)) == ([expired], [dead])
    assert failure.startswith(f"cluster {stuck.cluster_id} of run stuck was not removed")
    assert failure.endswith("nighttrain cluster reap")
    stuck.release()


def test_a_run_that_another_process_is_running_is_neither_joined_nor_torn_down(place):
    lease = Lease.take("run", "local", place, 600)
    theirs = lease.model_copy(update={"owner": ProcessId.of(os.getppid())})
    (home() / f"leases/{lease.cluster_id}.json").write_text(theirs.model_dump_json())
    with pytest.raises(InputError, match="still going"):
        refuse_if_running("run", place)
    tear_down("run", place)
    assert our_leases(place) == [theirs]
    lease.release()


def test_teardown_works_from_the_stored_copy_alone(place):
    lease = Lease.take("run", "local", place, 600)
    (home() / "leases" / f"{lease.cluster_id}.json").unlink()
    assert our_leases(place) == [lease]
    tear_down("run", place)
    assert our_leases(place) == []


def test_the_guard_finds_its_lease_under_a_relative_home(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NIGHTTRAIN_HOME", "state")
    start_guard(Lease.take("expired", "local", place, -1))
    assert wait_until(lambda: not our_leases(), "the guard to end the lease", 60)


def test_the_guard_tries_until_the_cluster_is_gone(place, monkeypatch):
    errors = [InfrastructureError("EC2 is down"), OSError("no network")]

    def terminate(*_):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(LocalProvider, "terminate", terminate)
    monkeypatch.setattr(guard._end_if_orphaned.retry, "sleep", lambda _: None)
    monkeypatch.setattr(guard, "POLL_S", 0)
    guard.main(Lease.take("expired", "local", place, -1).cluster_id)
    assert (errors, our_leases(place)) == ([], [])
