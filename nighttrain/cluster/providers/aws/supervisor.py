"""Runs a command for as long as its owner lives. Its arguments are `PID MODE COMMAND…`.

MODE is `once`, or `restart` to run it again whenever it ends.
It must lead a process group of its own, which it kills when the owner has gone.
"""

import os
import signal
import subprocess
import sys
import threading
import time

POLL_S = 0.2
PAUSE_S = 1


def _end_with(owner: int) -> None:
    while os.getppid() == owner:  # an orphan gets another parent, so a reused pid cannot pass for the owner
        time.sleep(POLL_S)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(owner: str, mode: str, *command: str) -> int:
    threading.Thread(target=_end_with, args=[int(owner)], daemon=True).start()
    while True:
        status = subprocess.call(command)
        if mode == "once":
            return status
        time.sleep(PAUSE_S)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
