"""Which transports can run, as far as is known before any rank starts. Imports no torch."""

import ctypes
import os
import sys
from pathlib import Path

from nighttrain.errors import InputError
from nighttrain.native import NativeUnavailable, load_library
from nighttrain.p2p.settings import P2PSettings

RING_SOURCE = Path(__file__).parent / "transports" / "ring.c"


def load_ring() -> ctypes.CDLL:
    if sys.platform != "linux":
        raise NativeUnavailable("it needs Linux, whose anonymous shared memory cannot outlive a killed process")
    return load_library(RING_SOURCE)


def shm_obstacle() -> str:
    """Why shm cannot run on this machine; empty if it can."""
    try:
        load_ring()
    except NativeUnavailable as error:
        return str(error)
    return ""


def ranks_may_share_a_gpu() -> bool:
    """torch's own switch, which lets cuda be tried on a machine with one GPU."""
    return os.environ.get("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES") == "1"


def refusal(transport: str, reason: str) -> InputError:
    return InputError(
        f"p2p.transports: {transport} cannot run: {reason}. "
        "Remove it, or leave p2p.transports unset to run what the hardware has."
    )


def refuse_missing(settings: P2PSettings, *, gpus: int, shared_host: bool, on_this_machine: bool) -> None:
    """Raises InputError for a transport that was asked for and cannot run.

    `gpus` counts the ranks' real GPUs, `shared_host` says whether any two ranks share a host, and `on_this_machine`
    whether they run here, where the compiler can be tried.
    """
    for transport in settings.transports or []:
        gpus_needed = {"nccl": 2, "cuda": 1 if ranks_may_share_a_gpu() else 2}.get(transport, 0)
        if gpus < gpus_needed:
            raise refusal(transport, f"it needs a real GPU for each of two ranks, and there are {gpus}")
        if transport in ("shm", "cuda") and not shared_host:
            raise refusal(transport, "it needs two ranks on one host, and each rank has a host to itself")
        if transport == "shm" and on_this_machine and (obstacle := shm_obstacle()):
            raise refusal(transport, obstacle)
