"""Ends a run's cluster, or its jobs, once the run's process is killed: `python -m nighttrain.cluster.guard ID`."""

import logging
import os
import sys
import time

import tenacity

from nighttrain.cluster.lease import Lease, leases_in
from nighttrain.cluster.providers.state import start_detached
from nighttrain.cluster.teardown import end
from nighttrain.common.home import home
from nighttrain.storage import Location, make_folder

POLL_S = 1
LONGEST_PAUSE_S = 60
GIVE_UP_S = 24 * 3600  # the lease stays, for the next run or `cluster reap`

log = logging.getLogger(__name__)


def start_guard(lease: Lease) -> None:
    make_folder(home() / "logs")
    start_detached([__name__, lease.cluster_id], os.environ, home() / "logs" / "guard.log")


def main(cluster_id: str) -> None:
    while not _end_if_orphaned(cluster_id):
        time.sleep(POLL_S)


@tenacity.retry(
    wait=tenacity.wait_exponential(max=LONGEST_PAUSE_S),
    stop=tenacity.stop_after_delay(GIVE_UP_S),
    before_sleep=tenacity.before_sleep_log(log, logging.WARNING),
)
def _end_if_orphaned(cluster_id: str) -> bool:
    """Returns whether the lease is gone. It is read afresh for each try, since somebody else may end it."""
    leases = leases_in(Location(uri=str(home())))  # it raises, so that unreadable is never taken for gone
    lease = next((one for one in leases if one.cluster_id == cluster_id), None)
    if lease and lease.is_orphaned():
        end(lease)
    return lease is None


if __name__ == "__main__":
    main(*sys.argv[1:])
