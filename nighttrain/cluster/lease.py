"""A cluster is recorded before it is launched, and torn down from that record."""

import contextlib
import logging
import os
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from nighttrain.errors import NighttrainError
from nighttrain.home import home
from nighttrain.processes import ProcessId
from nighttrain.storage import Location, make_folder

LEASE_VERSION = 1
HEARTBEAT_S = 30
SILENT_OWNER_S = 600

log = logging.getLogger(__name__)


class Lease(BaseModel):
    version: int = LEASE_VERSION
    installation: str
    run_id: str
    cluster_id: str
    provider: str
    owner: ProcessId
    expires_at: datetime
    storage: Location
    place: dict[str, str] = {}
    """Where the provider looks for the cluster: a region, or an address."""

    @classmethod
    def take(cls, run_id: str, provider: str, storage: Location, lifetime_s: float, **place: str) -> Self:
        lease = cls(
            installation=installation_id(),
            run_id=run_id,
            cluster_id=uuid.uuid4().hex[:12],
            provider=provider,
            owner=ProcessId.of(os.getpid()),
            expires_at=datetime.now(UTC) + timedelta(seconds=lifetime_s),
            storage=storage,
            place=place,
        )
        for copy in lease._copies():
            copy.write_bytes(lease.model_dump_json(indent=2).encode())
        threading.Thread(target=lease._beat, name="lease heartbeat", daemon=True).start()
        return lease

    def release(self) -> None:
        local, stored = self._copies()
        local.delete_file()
        try:
            stored.delete_file()
        except NighttrainError as error:
            log.warning("The cluster is gone, but its lease remains until the next run: %s", error)

    def is_orphaned(self) -> bool:
        if datetime.now(UTC) > self.expires_at:
            return True
        if self.owner.is_here:
            return not self.owner.is_alive()
        # The owner is on another host, or in a container that has been replaced. Only the local copy has a
        # heartbeat, so that unreachable storage never looks like a dead owner.
        try:
            return time.time() - Path(self._copies()[0].path).stat().st_mtime > SILENT_OWNER_S
        except FileNotFoundError:
            return False

    def _beat(self) -> None:
        local = self._copies()[0].path
        with contextlib.suppress(FileNotFoundError):  # released
            while True:
                time.sleep(HEARTBEAT_S)
                os.utime(local)

    def _copies(self) -> list[Location]:
        return [folder / f"{self.cluster_id}.json" for folder in _folders(self.storage)]


def _folders(storage: Location | None) -> list[Location]:
    return [Location(uri=str(home())) / "leases", *([storage / "leases"] if storage else [])]


def our_leases(storage: Location | None = None) -> list[Lease]:
    """This installation's leases, from either copy. One that cannot be read is named and left alone."""
    leases: dict[str, Lease] = {}
    for folder in _folders(storage):
        try:
            for file in folder.children():
                if (lease := _read(file)) and lease.installation == installation_id():
                    leases.setdefault(lease.cluster_id, lease)
        except NighttrainError as error:
            log.warning("Leases were not read: %s", error)
    return list(leases.values())


def _read(file: Location) -> Lease | None:
    try:
        lease = Lease.model_validate_json(file.read_bytes())
    except FileNotFoundError:  # released meanwhile
        return None
    except ValidationError:
        log.warning("%s is not a lease that this version can read", file)
        return None
    if lease.version > LEASE_VERSION:
        log.warning("%s was written by a newer nighttrain", file)
        return None
    return lease


def installation_id() -> str:
    file = home() / "installation"
    if not file.exists():
        make_folder(file.parent)
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():  # or another run got there first
                Location(uri=str(file)).write_bytes(uuid.uuid4().hex[:12].encode())
    return file.read_text().strip()
