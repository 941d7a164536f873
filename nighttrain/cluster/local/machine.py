"""What this machine has."""

import os
import shutil
import subprocess


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
