"""Compiles our small C files on the machine that runs them.

A library built at install time would be wrong for a cluster node of another system or architecture.
"""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from nighttrain.common.home import home

COMPILE_TIMEOUT_S = 120


class NativeUnavailable(Exception):
    """The message says why, in one line."""


def load_library(source: Path, flags: Sequence[str] = ()) -> ctypes.CDLL:
    """Compiles `source` with $CC once per machine, and loads it. Calls into it release the GIL."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-O3", "-std=gnu11", "-shared", "-fPIC"]
    recipe = repr((command, list(flags), platform.machine(), platform.system(), platform.libc_ver()))
    digest = hashlib.sha256(source.read_bytes() + recipe.encode()).hexdigest()[:16]
    library = home() / "native" / f"{source.stem}-{digest}.so"
    try:
        if not library.exists():
            _compile([*command, str(source), *flags], library)
        return ctypes.CDLL(str(library))
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NativeUnavailable(f"{source.name} could not be built: {error}") from error


def _compile(command: list[str], library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_suffix(".lock")):  # a node's workers all arrive here at once
        if library.exists():
            return
        partial = library.with_suffix(".partial")
        done = subprocess.run([*command, "-o", str(partial)], capture_output=True, text=True, timeout=COMPILE_TIMEOUT_S)
        if done.returncode:
            lines = done.stderr.strip().splitlines() or [f"{command[0]} exited with status {done.returncode}"]
            raise OSError(next((line for line in lines if "error" in line), lines[0]))
        partial.replace(library)
