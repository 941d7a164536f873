"""What a run holds, written down so that another process can clean up after it: its flow run, and its cluster.

A cluster is recorded before it is launched, and torn down from that record.
"""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from nighttrain.cluster.processes import ProcessId
from nighttrain.common.home import home, write_private
from nighttrain.errors import InfrastructureError, NighttrainError
from nighttrain.record import RunRecord
from nighttrain.storage import Location, make_folder

LEASE_VERSION = 1
HEARTBEAT_S = 30
STORED_HEARTBEAT_S = 60
SILENT_OWNER_S = 600

log = logging.getLogger(__name__)


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def home_id() -> str:
    file = home() / "installation"
    if not file.exists():
        with _locked():
            if not file.exists():  # or another run got there first
                Location(uri=str(file)).write_bytes(new_id().encode())
    return file.read_text().strip()


def installation_id(storage: Location, create: bool = False) -> str:
    """It lives with the storage, since a container has a new home for each run. The first home gives it its own."""
    file = storage / "installation"
    try:
        return file.read_bytes().decode().strip()
    except FileNotFoundError:
        if create:
            file.write_bytes(home_id().encode())
        return home_id()


class FlowRun(BaseModel):
    id: str
    count: int
    """Tells this process's try from a later Retry of the same flow run."""
    request: dict[str, Any]


class Lease(BaseModel, frozen=True):
    """Its file in NIGHTTRAIN_HOME exists while it holds a flow run or a cluster. A cluster has a copy in storage."""

    version: int = LEASE_VERSION
    installation: str = Field(default_factory=home_id)
    home: str = Field(default_factory=lambda fields: fields["installation"])
    """The id of the owner's NIGHTTRAIN_HOME."""
    heartbeat_at: datetime | None = None
    """In the stored copy: when its owner last wrote it."""
    owner: ProcessId = Field(default_factory=lambda: ProcessId.of(os.getpid()))
    run_id: str
    storage: Location

    cluster_id: str = ""
    """Empty while the run has no cluster."""
    provider: str = ""
    expires_at: datetime = datetime(9999, 1, 1, tzinfo=UTC)
    place: dict[str, str] = {}
    """Where the provider looks for the cluster: a region, or an address."""

    id: str = Field(default_factory=lambda fields: fields.get("cluster_id") or new_id())
    flow_run: FlowRun | None = None
    attempt: int = 0
    """0 until the run has begun in storage."""
    unstored: RunRecord | None = None
    """The record of a run that ended while storage would not take it."""

    @property
    def file(self) -> Path:
        return home() / "leases" / f"{self.id}.json"

    @property
    def is_ours(self) -> bool:
        return self.owner.is_here and self.owner.pid == os.getpid() and self.owner.is_alive()

    def is_abandoned(self) -> bool:
        if self.home != home_id():  # its host's name and its pid may mean something else here
            return bool(self.heartbeat_at and time.time() - self.heartbeat_at.timestamp() > SILENT_OWNER_S)
        if self.owner.is_here:
            return not self.owner.is_alive()
        # The owner is on another host, or in a container that has been replaced. The local copy's
        # heartbeat counts, so that unreachable storage never looks like a dead owner.
        try:
            return time.time() - self.file.stat().st_mtime > SILENT_OWNER_S
        except FileNotFoundError:
            return False

    def is_orphaned(self) -> bool:
        """Whether its cluster is to be ended."""
        return datetime.now(UTC) > self.expires_at or self.is_abandoned()

    def update(self, **changes: Any) -> "Lease":
        """For its owner. The changes apply to the file, from which a guard may have taken an expired cluster."""
        with _locked():
            current = self._current()
            lease = (current or self).model_copy(update=changes)
            write_private(self.file, lease.model_dump_json(indent=2))
        if current is None:
            threading.Thread(target=_heartbeat, args=[self.file], name="lease heartbeat", daemon=True).start()
        return lease

    def add_cluster(self, provider: str, lifetime_s: float, place: dict[str, str]) -> "Lease":
        expires_at = datetime.now(UTC) + timedelta(seconds=lifetime_s)
        ids = {"cluster_id": new_id(), "installation": installation_id(self.storage, create=True)}
        lease = self.update(**ids, provider=provider, expires_at=expires_at, place=place)
        lease._store()
        threading.Thread(target=lease._keep_stored, name="stored heartbeat", daemon=True).start()
        return lease

    def _store(self) -> None:
        stored = self.model_copy(update={"heartbeat_at": datetime.now(UTC)})
        private = {"flow_run", "unstored"}  # an override may be a secret
        self._stored_copy().write_bytes(stored.model_dump_json(indent=2, exclude=private).encode())

    def _keep_stored(self) -> None:
        file = Location(uri=str(self.file))

        def is_held() -> bool:
            return bool((current := _read(file)) and current.cluster_id == self.cluster_id)

        while True:
            time.sleep(STORED_HEARTBEAT_S)
            with contextlib.suppress(NighttrainError):  # the next beat may get through
                if not is_held():
                    return
                self._store()
                if not is_held():  # released while it was being written
                    self._stored_copy().delete_file()

    def release_cluster(self) -> None:
        with _best_effort(), _locked():
            if (current := self._current()) and current.cluster_id == self.cluster_id:
                current._release(cluster_id="")
        with _best_effort():
            self._stored_copy().delete_file()

    def release_flow_run(self) -> bool:
        """False if another process has done so."""
        with _best_effort(), _locked():
            if (current := self._current()) and current.flow_run:
                current._release(flow_run=None)
                return True
        return False

    def _release(self, **changes: Any) -> None:
        rest, heartbeat = self.model_copy(update=changes), self.file.stat().st_mtime
        if rest.cluster_id or rest.flow_run:
            write_private(self.file, rest.model_dump_json(indent=2))
            os.utime(self.file, (heartbeat, heartbeat))  # or a dead owner would seem to be back
        else:
            self.file.unlink()

    def _current(self) -> "Lease | None":
        return _read(Location(uri=str(self.file)))

    def _stored_copy(self) -> Location:
        return self.storage / "leases" / f"{self.cluster_id}.json"


def leases_in(folder: Location) -> Iterator[Lease]:
    """A home, or a storage."""
    for file in (folder / "leases").children():
        if (lease := _read(file)) and (lease.home == home_id() or lease.installation == installation_id(folder)):
            yield lease


def our_leases(storage: Location | None = None) -> list[Lease]:
    """This installation's leases, from either copy. One that cannot be read is named and left alone."""
    leases: dict[str, Lease] = {}
    for folder in filter(None, [Location(uri=str(home())), storage]):
        try:
            for lease in leases_in(folder):
                leases.setdefault(lease.cluster_id or lease.id, lease)
        except NighttrainError as error:
            log.warning("Could not read the leases that record running clusters: %s", error)
    return list(leases.values())


def cluster_leases(storage: Location | None = None) -> list[Lease]:
    return [lease for lease in our_leases(storage) if lease.cluster_id]


def abandoned_runs() -> list[Lease]:
    return [lease for lease in our_leases() if lease.flow_run and lease.is_abandoned()]


def _read(file: Location) -> Lease | None:
    if not (file.is_s3 or os.access(file.path, os.R_OK)):  # released, or another user's in a shared folder
        return None
    try:
        lease = Lease.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        log.warning("%s is not a lease that this version can read", file)
        return None
    if lease.version > LEASE_VERSION:
        log.warning("%s was written by a newer nighttrain", file)
        return None
    return lease


def _heartbeat(file: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # released
        while True:
            time.sleep(HEARTBEAT_S)
            os.utime(file)


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    try:
        make_folder(home() / "leases")
        with FileLock(home() / "leases" / ".lock", timeout=60):
            yield
    except OSError as error:
        raise InfrastructureError(f"could not write a lease in NIGHTTRAIN_HOME, {home()}: {error}") from error


@contextlib.contextmanager
def _best_effort() -> Iterator[None]:
    try:
        yield
    except NighttrainError as error:
        log.warning("Could not delete a lease that is no longer needed. The next run will try again: %s", error)
