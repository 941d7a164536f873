"""Stands in for a Python process that the fork server runs: `python fork_client.py ARGUMENTS…`.

It ends as that process does, and takes it along if it is killed. To start in milliseconds it imports nothing of ours.
"""

import json
import os
import socket
import sys

SOCKET_VARIABLE = "NIGHTTRAIN_FORK_SERVER"
STANDARD_STREAMS = [0, 1, 2]


def main(arguments: list[str]) -> None:
    request = {"arguments": arguments, "environment": dict(os.environ), "folder": os.getcwd()}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [b"."], STANDARD_STREAMS)
        server.sendall(json.dumps(request).encode() + b"\n")
        answer = server.makefile().readline()
    if not answer:
        sys.exit("the cluster's fork server has ended")
    status = int(answer)
    sys.exit(status if status >= 0 else 128 - status)  # a signal is reported as a shell reports it


if __name__ == "__main__":
    main(sys.argv[1:])
