"""What this machine has. No other package is imported, since a node may lack them all."""

from __future__ import annotations

import contextlib
import importlib.metadata
import itertools
import math
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from nighttrain.errors import InputError

DRIVER_TIMEOUT_S = 20
PROBE_MARK = "@nighttrain-nodes "
SHM = Path("/dev/shm")
CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no container quota, or "max"
        quota, period = CPU_QUOTA_FILE.read_text().split()
        usable = min(usable, math.ceil(int(quota) / int(period)))
    return usable


def host_id() -> str:
    """Containers of one machine have different names, but one kernel."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return platform.node()


def gpu_ids() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one per usable GPU. Asks the driver, since torch takes seconds to import."""
    if not shutil.which("nvidia-smi"):
        return []
    try:
        present = ask_driver("index")
        if not present or not all(map(str.isdecimal, present)):
            raise OSError(" ".join(present) or "it lists no GPU")
    except OSError as error:
        raise InputError(
            f"nvidia-smi is installed, but fails: {str(error).rstrip('.'):.300}. "
            "Repair the driver, or set cluster.logical_gpus=true to rehearse on CPUs."
        ) from None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    named = dict.fromkeys(map(str.strip, visible.split(",")))
    # CUDA reads no further than the first entry that names no GPU, such as -1.
    return list(itertools.takewhile(lambda gpu: gpu in present or gpu.startswith(("GPU-", "MIG-")), named))


def describe_machine(packages: list[str]) -> dict[str, Any]:
    gpu = driver = ""
    with contextlib.suppress(OSError, IndexError):  # no driver, or no GPU
        gpu, _, driver = ask_driver("name,driver_version")[0].rpartition(", ")
    return {
        "host": platform.node(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cpus": cores(),
        "cpu_model": cpu_model(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "shm_gib": round(shutil.disk_usage(SHM).total / 2**30, 4) if SHM.is_dir() else None,
        "gpu": gpu or None,
        "driver": driver or None,
        "packages": {package: package_version(package) for package in packages},
    }


def installed_packages() -> dict[str, str]:
    """By their normalised names. Of two of one name, the one that would be imported."""
    found = [(one.metadata["Name"], one.version) for one in importlib.metadata.distributions()]
    return dict(
        sorted({re.sub(r"[-_.]+", "-", name).lower(): version for name, version in found[::-1] if name}.items())
    )


def package_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def cpu_model() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.machine()


def ask_driver(fields: str) -> list[str]:
    """One line for each GPU."""
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    # Not `subprocess.run`, which waits for the process that it kills: one that is stuck in the driver never ends.
    process = subprocess.Popen(query, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="replace")
    try:
        output, errors = process.communicate(timeout=DRIVER_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        raise OSError(f"no answer within {DRIVER_TIMEOUT_S} s") from None
    if process.returncode:
        raise OSError(" ".join((output + errors).split()) or f"exit status {process.returncode}")
    return output.strip().splitlines()
