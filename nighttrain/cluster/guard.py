"""Ends a run's cluster, or its jobs, once the run's process is killed: `python -m nighttrain.cluster.guard ID`."""

import os
import subprocess
import sys
import threading
import time

from nighttrain.cluster.lease import Lease, our_leases
from nighttrain.home import home

POLL_S = 1


def post_guard(lease: Lease) -> None:
    log_file = home() / "logs" / "guard.log"
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("ab") as log:
        guard = subprocess.Popen(
            [sys.executable, "-m", __name__, lease.cluster_id],
            cwd=home(),
            env=os.environ | {"NIGHTTRAIN_HOME": str(home())},  # the user's may be relative
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=guard.wait, name="guard reaper", daemon=True).start()


def main(cluster_id: str) -> None:
    from nighttrain.cluster.lifecycle import end

    while lease := next((one for one in our_leases() if one.cluster_id == cluster_id), None):
        if lease.is_orphaned():
            return end(lease)
        time.sleep(POLL_S)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
