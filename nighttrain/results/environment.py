"""The software and the machine behind a run."""

import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any

import psutil

from nighttrain.cluster.local.machine import cores

PACKAGES = ("nighttrain", "ray", "prefect", "torch", "torchvision", "s3torchconnector", "pyarrow", "numpy", "pillow")


def describe_environment(project: Path) -> dict[str, Any]:
    return {
        "host": platform.node(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cpus": cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "packages": {package: importlib.metadata.version(package) for package in PACKAGES},
        "git_commit": _git_commit(project),
    }


def _git_commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=10, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
