"""Where the ranks of torch.distributed meet. A plain TCPStore would listen on every interface."""

import ipaddress
import socket
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
from torch.distributed import FileStore, Store, TCPStore, init_process_group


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


def host_rendezvous(address: str, timeout_s: float) -> tuple[Store, str]:
    """A store for ranks that reach this one at `address`, and where they join it: a path, or host:port.

    Ranks on loopback meet in a file, because a TCPStore asks the DNS server for the name of every client.
    """
    if ipaddress.ip_address(address).is_loopback:
        place = str(Path(tempfile.mkdtemp(prefix="rendezvous-"), "store"))
        return join_rendezvous(place, timeout_s), place
    store = host_store(address, timeout_s)
    return store, f"{address}:{store.port}"


def join_rendezvous(place: str, timeout_s: float) -> Store:
    if not place.startswith("/"):
        address, _, port = place.rpartition(":")
        return join_store(address, int(port), timeout_s)
    store = FileStore(place)
    store.set_timeout(timedelta(seconds=timeout_s))
    return store


def join_process_group(store: Store, rank: int, world_size: int, device: torch.device, timeout_s: float) -> None:
    """Makes the default process group: over NCCL if `device` is a GPU, which needs its index, and else over Gloo."""
    is_gpu = device.type == "cuda"
    if is_gpu:
        torch.cuda.set_device(device)
    init_process_group(
        "nccl" if is_gpu else "gloo",
        store=store,
        rank=rank,
        world_size=world_size,
        timeout=timedelta(seconds=timeout_s),
        device_id=device if is_gpu else None,  # or NCCL guesses the rank modulo the node's GPUs
    )
