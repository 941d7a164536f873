"""Builds the C ring of shm. Imports no torch, so that a run can be refused before any rank starts."""

import ctypes
import sys
from pathlib import Path

from nighttrain.common.native import NativeUnavailable, load_library

RING_SOURCE = Path(__file__).parent / "transports" / "ring.c"


def load_ring() -> ctypes.CDLL:
    if sys.platform != "linux":
        raise NativeUnavailable("it needs Linux, for anonymous shared memory (memfd)")
    return load_library(RING_SOURCE)


def shm_error() -> str:
    """Why shm cannot run on this machine; empty if it can."""
    try:
        load_ring()
    except NativeUnavailable as error:
        return str(error)
    return ""
