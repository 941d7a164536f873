import pynvml
import pytest
import torch

from benchmarks.health import nights_with_a_name
from nighttrain.cluster.gpus import Gpu
from nighttrain.errors import CheckError
from nighttrain.health import work
from nighttrain.health.device import Device, Space
from nighttrain.health.nvml import GpuHealth, read_gpu
from nighttrain.health.peers import below_peers
from nighttrain.health.report import stage_result
from nighttrain.storage import Location
from tests.support.records import a_history, a_record, judged

CPU = torch.device("cpu")


@pytest.mark.parametrize("first_wrong", [1, 5])
def test_one_wrong_value_in_a_product_is_found(monkeypatch, first_wrong):
    real, calls = torch.mm, []

    def broken(*factors, **options):
        calls.append(product := real(*factors, **options))
        product[3, 7] += 2 * (len(calls) >= first_wrong)
        return product

    monkeypatch.setattr(torch, "mm", broken)
    with pytest.raises(CheckError, match="a matrix product was wrong"):
        work.multiply(CPU)


def test_a_device_is_named_only_if_it_stays_below_those_of_its_own_kind():
    asked = []

    def measure(suspects):
        asked.append(suspects)
        unlucky = 50 if len(asked) == 1 else 100
        return {
            "h-0": 100,
            "h-1": 91,
            "h-2": 85,
            "h-3": unlucky,
            "h-4": 100,
            "h-5": 100,
            "t-0": 10,
            "a-0": 30,
            "a-1": 31,
        }

    best, slow = below_peers(measure, kind=lambda key: key[0])
    assert (slow, best["h-3"], asked[1:3]) == ({"h-2": 0.85}, 100, [{"h-2", "h-3"}, {"h-2"}])


def test_noisy_equal_devices_are_not_named_and_a_slow_one_is():
    assert nights_with_a_name(devices=64, noise=0.03, slowdown=0, nights=100) == 0
    assert nights_with_a_name(devices=64, noise=0.03, slowdown=0.2, nights=100) >= 0.98


def test_nvml_is_read_through_its_own_bindings_whatever_a_gpu_lacks(monkeypatch):
    def absent(*_):
        raise pynvml.NVMLError_NotSupported

    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": str,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: (
            pynvml.nvmlClocksThrottleReasonSwPowerCap | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
        ),
        "nvmlDeviceGetRemappedRows": lambda gpu: (2, 1, 1, 0),
        "nvmlDeviceGetNvLinkState": lambda gpu, link: link != 3 if link < 12 else absent(),
        "nvmlDeviceGetTotalEccErrors": lambda gpu, kind, _: 7 * (kind == pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "nvmlDeviceGetCurrPcieLinkWidth": lambda gpu: 8,
        "nvmlDeviceGetMaxPcieLinkWidth": lambda gpu: 16,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    found = read_gpu("GPU-0")
    assert (found.corrected_errors, found.remapped_rows, found.nvlinks_up, found.pcie_width) == (7, 3, 11, 8)
    assert list(found.faults()) == ["it needs a reset, to remap a memory row", "it is throttled by heat"]

    for name in list(answers)[2:]:
        monkeypatch.setattr(pynvml, name, absent)
    assert read_gpu("GPU-0") == GpuHealth()


def devices(**changes):
    def device(number):
        gpu, nvml = Gpu("T4", f"GPU-{number}", 16, None, None, None), GpuHealth(pcie_width=8, pcie_max_width=16)
        node, rates = f"ip-{number} (i-0ab{number})", {"matmul": 40.0 + number}
        return Device(name=f"train-{number}/0", node=node, kind="T4", gpu=gpu, nvml=nvml, rates=rates)

    return [device(0), device(1), device(2).model_copy(update=changes)]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"below_peers": {"matmul": 0.8}}, "T4 (GPU-2) of train-2/0 on ip-2 (i-0ab2) is slow at matrix products (20%"),
        ({"nvml": GpuHealth(pcie_width=4)}, "fewer PCIe lanes than its peers (4, not 8)"),
        ({"nvml": GpuHealth(pcie_width=8, uncorrected_errors=1)}, "uncorrected ECC errors"),
        ({"shm": Space(free_gib=1, total_gib=100)}, "The /dev/shm of ip-2 (i-0ab2) is nearly full"),
        ({"clock_skew_s": -3}, "The clock of ip-2 (i-0ab2) is off (by -3.0 s"),
    ],
)
def test_a_finding_names_its_device_and_its_host(changes, said):
    result = stage_result(devices(**changes))
    assert (result.status, [said in note for note in result.notes]) == ("completed", [True])
    assert result.tables[0].rows[0][0] == "train-2/0"


def test_equal_devices_are_sound_and_a_wrong_product_fails_the_stage():
    sound = stage_result(devices())
    assert (sound.summary, sound.metric("health.matmul_tflops").value) == ("3 devices on 3 nodes are sound", 40)
    assert (
        "on ip-2 (i-0ab2): a matrix product"
        in stage_result(devices(fault="a matrix product was wrong")).failure.message
    )


def test_a_finding_is_the_first_cause_of_that_nights_alerts(tmp_path):
    a_history(storage := Location(uri=str(tmp_path)), 10, stages=["ingest"])
    record = a_record(10, stages=["ingest"], times={"ingest.rows_per_s*": 0.5})
    record.stages.insert(0, stage_result(devices(below_peers={"matmul": 0.5})))
    [alert] = judged(record, storage).verdict.alerts
    assert str(alert.differences[0]).endswith("on ip-2 (i-0ab2) is slow at matrix products: no → yes")
