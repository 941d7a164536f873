"""Says which node to drain, and why."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nighttrain.common.text import count
from nighttrain.health.device import Device, Space
from nighttrain.record import FINDINGS, Check, Metric, StageResult, Table

MOST_SKEW_S = 1
LEAST_FREE_SHARE = 0.05
"""With less free disk, Ray stops spilling objects and fails their tasks."""
MOST_ROWS = 64


class Work(NamedTuple):
    title: str
    metric: str
    unit: str


WORK = {
    "matmul": Work("matrix products", "health.matmul_tflops", "TFLOPS"),
    "memory": Work("copies in memory", "health.memory_gb_s", "GB/s"),
    "host_to_device": Work("copies from the host", "health.host_to_device_gb_s", "GB/s"),
}


def stage_result(devices: list[Device]) -> StageResult:
    kinds = defaultdict(list)
    for device in devices:
        kinds[device.kind].append(device)
    # A finding has no figure in it, so that it is the same on the next night, and no new cause of an alert.
    findings = {finding: figure for peers in kinds.values() for finding, figure in _findings(peers)}
    faults = [f"{device.title}: {device.fault}" for device in devices if device.fault]
    detail = "; ".join(faults[:5]) + (f"; and {len(faults) - 5} more" if len(faults) > 5 else "")
    counted = (
        f"{count(len(devices), 'device')} on {count(len({one.name.partition('/')[0] for one in devices}), 'node')}"
    )
    first = next(iter([*faults, *findings]), None)
    return StageResult(
        name="health",
        summary=f"{count(len(faults) + len(findings), 'finding')} among {counted}. {first}"
        if first
        else f"{counted} are sound",
        metrics=[
            Metric(name="health.findings", value=len(findings), unit="", better="lower", role="detail"),
            *(metric for kind, peers in kinds.items() for metric in _metrics(kind, peers)),
        ],
        checks=[Check(name="every device computes right", passed=not faults, detail=detail or counted)],
        notes=[f"{finding}{f' ({figure})' if figure else ''}." for finding, figure in findings.items()],
        tables=[_table(devices, " ".join([*faults, *findings]))],
        details={FINDINGS: [*faults, *findings], "devices": [one.model_dump(exclude_defaults=True) for one in devices]},
    )


def _findings(peers: list[Device]) -> Iterator[tuple[str, str]]:
    read = [device.nvml for device in peers if device.nvml]
    usual_width = statistics.median_high([one.pcie_width or 0 for one in read] or [0])
    usual_links = statistics.median_high([one.nvlinks_up or 0 for one in read] or [0])
    for device in peers:
        for work, share in device.below_peers.items():
            yield f"{device.title} is slow at {WORK[work].title}", f"{1 - share:.0%} below its peers"
        if nvml := device.nvml:
            yield from ((f"{device.title}: {fault}", "") for fault in nvml.faults())
            if nvml.pcie_width is not None and nvml.pcie_width < usual_width:
                yield f"{device.title} has fewer PCIe lanes than its peers", f"{nvml.pcie_width}, not {usual_width}"
            if nvml.nvlinks_up is not None and nvml.nvlinks_up < usual_links:
                yield f"{device.title} has fewer NVLinks up than its peers", f"{nvml.nvlinks_up}, not {usual_links}"
        for name, space in {"disk": device.disk, "/dev/shm": device.shm}.items():
            if space and space.free_gib < LEAST_FREE_SHARE * space.total_gib:
                yield f"The {name} of {device.node} is nearly full", _free(space)
        if abs(device.clock_skew_s) > MOST_SKEW_S:
            yield f"The clock of {device.node} is off", f"by {device.clock_skew_s:+.1f} s against the head's"


def _metrics(kind: str, peers: list[Device]) -> Iterator[Metric]:
    """Of the slowest, which a training would wait for."""
    for work, (_, name, unit) in WORK.items():
        if rates := [device.rates[work] for device in peers if work in device.rates]:
            yield Metric(name=name, value=min(rates), unit=unit, better="higher", labels={"device": kind})


def _free(space: Space | None) -> str:
    return f"{space.free_gib:,.1f} of {space.total_gib:,.0f} GiB free" if space else "–"


def _table(devices: list[Device], findings: str) -> Table:
    shown = sorted(devices, key=lambda device: device.node not in findings)[:MOST_ROWS]
    rows = []
    for device in shown:
        row: dict[str, object] = {"device": device.name, "node": device.node, "type": device.kind}
        row |= {f"{work.title}, {work.unit}": device.rates.get(name) for name, work in WORK.items()}
        if nvml := device.nvml:
            row |= {"corrected ECC": nvml.corrected_errors, "uncorrected ECC": nvml.uncorrected_errors}
            row |= {"remapped rows": nvml.remapped_rows, "PCIe lanes": nvml.pcie_width, "NVLinks": nvml.nvlinks_up}
        rows.append(row | {"disk": _free(device.disk), "/dev/shm": _free(device.shm), "clock, s": device.clock_skew_s})
    columns = sorted(map(list, rows), key=len)[-1]
    title = "Devices" if len(shown) == len(devices) else f"{len(shown)} of {len(devices):,} devices, the suspects first"
    return Table(title=title, columns=columns, rows=[[_cell(row.get(column)) for column in columns] for row in rows])


def _cell(value: object) -> str:
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
