"""What NVIDIA's data sheets say of each type of GPU."""

import re
from typing import NamedTuple


class GpuType(NamedTuple):
    bf16_tflops: float | None
    """Dense: the sheets' headline figure is for sparse matrices, and twice this."""
    fp32_tflops: float
    memory_gib: float
    """Of its largest variant."""


GPU_TYPES = {  # a variant comes before its plain name
    "H100 PCIE": GpuType(756, 51, 80),
    "H100 NVL": GpuType(835, 60, 94),
    "H100": GpuType(989, 67, 80),
    "H200 NVL": GpuType(835, 60, 141),
    "H200": GpuType(989, 67, 141),
    "GH200": GpuType(989, 67, 144),
    "B200": GpuType(2250, 75, 180),
    "A100": GpuType(312, 19.5, 80),
    "A10G": GpuType(70, 35, 24),
    "A10": GpuType(125, 31.2, 24),
    "L40S": GpuType(362, 91.6, 48),
    "L4": GpuType(121, 30.3, 24),
    "T4": GpuType(None, 8.1, 16),
}


def gpu_type(name: str) -> GpuType | None:
    """By the driver's name for it, or a cluster file's. A MIG instance has only a part of its GPU."""
    words = set(re.findall(r"[A-Z0-9]+", name.upper()))
    return None if "MIG" in words else next((one for key, one in GPU_TYPES.items() if {*key.split()} <= words), None)


def peak_flops(names: list[str], precision: str) -> float | None:
    """Of all these GPUs together; None if there are none, or one's peak is unknown."""
    peaks = [
        (one.bf16_tflops if precision == "bf16" else one.fp32_tflops) if one else None for one in map(gpu_type, names)
    ]
    return 1e12 * sum(filter(None, peaks)) if peaks and all(peaks) else None
