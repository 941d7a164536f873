"""A torch.distributed store that listens on one address. A plain TCPStore listens on every interface."""

import socket
from datetime import timedelta

from torch.distributed import TCPStore


def host_store(address: str, timeout_s: float) -> TCPStore:
    """Starts a store on a free port of `address`; `store.port` says which."""
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    return TCPStore(
        address,
        port,
        is_master=True,
        timeout=timedelta(seconds=timeout_s),
        wait_for_workers=False,
        master_listen_fd=listener.detach(),  # the store closes it
    )


def join_store(address: str, port: int, timeout_s: float) -> TCPStore:
    return TCPStore(address, port, is_master=False, timeout=timedelta(seconds=timeout_s))
