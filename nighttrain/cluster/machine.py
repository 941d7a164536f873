"""What this machine has. Only the standard library is imported, since a node may lack everything else."""

from __future__ import annotations

import contextlib
import importlib.metadata
import math
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

PROBE_MARK = "@nighttrain-nodes "
CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no container quota, or "max"
        quota, period = CPU_QUOTA_FILE.read_text().split()
        usable = min(usable, math.ceil(int(quota) / int(period)))
    return usable


def gpu_ids() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one per usable GPU. Asks the driver, since torch takes seconds to import."""
    if not shutil.which("nvidia-smi"):
        return []
    try:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        present = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return [gpu for gpu in visible.split(",") if gpu in present or gpu.startswith(("GPU-", "MIG-"))]


def describe_machine(packages: list[str]) -> dict[str, Any]:
    gpu, _, driver = _first_gpu().rpartition(", ")
    return {
        "host": platform.node(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cpus": cores(),
        "cpu_model": _cpu_model(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "gpu": gpu or None,
        "driver": driver or None,
        "packages": {package: _version(package) for package in packages},
    }


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _cpu_model() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.machine()


def _first_gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return ""
