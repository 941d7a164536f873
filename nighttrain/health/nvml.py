"""What the driver knows of a GPU's health, through NVIDIA's bindings. None stands for what a GPU does not have."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

SLOWDOWNS = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
"""Among NVML's reasons for lower clocks. A GPU that is idle, or at its power cap, is as it should be."""


class GpuHealth(BaseModel):
    corrected_errors: int | None = None
    uncorrected_errors: int | None = None
    """Both since the driver was loaded."""
    remapped_rows: int | None = None
    remap_is_pending: bool = False
    remap_has_failed: bool = False
    throttled_by: list[str] = []
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    nvlinks_up: int | None = None
    error: str = ""

    def faults(self) -> Iterator[str]:
        """Those that need no comparison. Some clouds give every GPU half of its lanes, so peers judge the links."""
        if self.error:
            yield f"NVML cannot read it ({self.error})"
        if self.uncorrected_errors:
            yield "it has uncorrected ECC errors"
        if self.remap_has_failed:
            yield "it has no spare memory rows left"
        elif self.remap_is_pending:
            yield "it needs a reset, to remap a memory row"
        if self.throttled_by:
            yield f"it is throttled by {' and '.join(self.throttled_by)}"


def read_gpu(uuid: str) -> GpuHealth:
    """Call it straight after some work: only then do throttling and the link's width show."""
    import pynvml as nvml

    def ask(question: Callable[..., Any], *arguments: int) -> Any:
        # The second is the answer for a link that it does not have, and the third that of an old driver.
        absent = (nvml.NVMLError_NotSupported, nvml.NVMLError_InvalidArgument, nvml.NVMLError_FunctionNotFound)
        with contextlib.suppress(*absent, nvml.NVMLError_NoPermission):
            return question(gpu, *arguments)

    try:
        nvml.nvmlInit()
        gpu = nvml.nvmlDeviceGetHandleByUUID(uuid)
        reasons = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        rows = ask(nvml.nvmlDeviceGetRemappedRows)
        links = [ask(nvml.nvmlDeviceGetNvLinkState, link) for link in range(nvml.NVML_NVLINK_MAX_LINKS)]
        corrected, uncorrected = (
            ask(nvml.nvmlDeviceGetTotalEccErrors, kind, nvml.NVML_VOLATILE_ECC)
            for kind in (nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
        )
        return GpuHealth(
            corrected_errors=corrected,
            uncorrected_errors=uncorrected,
            remapped_rows=rows[0] + rows[1] if rows else None,
            remap_is_pending=bool(rows and rows[2]),
            remap_has_failed=bool(rows and rows[3]),
            throttled_by=sorted({reason for bit, reason in SLOWDOWNS.items() if reasons & bit}),
            pcie_width=ask(nvml.nvmlDeviceGetCurrPcieLinkWidth),
            pcie_max_width=ask(nvml.nvmlDeviceGetMaxPcieLinkWidth),
            nvlinks_up=sum(map(bool, links)) if any(link is not None for link in links) else None,
        )
    except nvml.NVMLError as error:
        return GpuHealth(error=str(error))
