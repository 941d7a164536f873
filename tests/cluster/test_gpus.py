"""Which GPU a rank binds, and what a stage records of its GPUs."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from ray.air._internal.device_manager.nvidia_gpu import CUDATorchDeviceManager
from ray.train.v2._internal.callbacks.accelerators import _get_visible_accelerator_ids_per_worker
from torch.distributed import distributed_c10d

from nighttrain.cluster.gpus import Gpu, describe_gpu, record_gpus
from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.record import GPU_UUIDS, RAN_WITH, StageResult
from tests.support.simulated_gpu import simulated_gpus

H100 = Gpu("NVIDIA H100 80GB HBM3", "GPU-a", 79.2, "580.65", "13.2", "2.29.3")


class Bound(Exception):
    """Ends the joining where NCCL would start."""


@pytest.mark.skipif(not hasattr(distributed_c10d, "ProcessGroupNCCL2"), reason="needs this torch's NCCL class")
@pytest.mark.parametrize("nodes", [(8, 6), (4, 8), (16,), (4, 4)], ids=str)
def test_each_rank_binds_the_gpu_that_ray_gave_it(nodes):
    """Ray's own code chooses the device, and torch's own `init_process_group` binds one."""

    class Nccl:
        Options = distributed_c10d.ProcessGroupNCCL2.Options

        def __init__(self, store, rank, size, options, device):
            raise Bound(device)

    places = [(node, str(gpu)) for node, gpus in enumerate(nodes) for gpu in range(gpus)]
    workers = [SimpleNamespace(node_id=node, accelerator_ids={"GPU": [gpu]}) for node, gpu in places]
    visible, bound = _get_visible_accelerator_ids_per_worker(workers, "GPU"), []
    for rank, (node, gpu) in enumerate(places):
        with simulated_gpus([("NVIDIA A100-SXM4-40GB", 8)] * nodes[node]) as patch:
            patch.setenv("CUDA_VISIBLE_DEVICES", visible[rank])
            patch.delenv("LOCAL_RANK", raising=False)
            patch.setattr("ray.get_gpu_ids", lambda gpu=gpu: [gpu])
            patch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
            patch.setattr(torch.accelerator, "device_count", torch.cuda.device_count)
            patch.setattr(distributed_c10d, "ProcessGroupNCCL2", Nccl)
            patch.setattr(distributed_c10d._world, "group_count", 0)
            with pytest.raises(Bound) as caught:
                join_process_group(dist.HashStore(), rank, len(places), CUDATorchDeviceManager().get_devices()[0], 5)
            index = caught.value.args[0].index
            assert torch.cuda.current_device() == index
            bound.append((node, visible[rank].split(",")[index]))
    assert bound == places


def test_a_gpu_is_described_by_the_device_that_is_asked():
    with simulated_gpus([("Tesla T4", 7), ("NVIDIA H200", 9)]):
        gpu = describe_gpu(torch.device("cuda", 1))
    assert (gpu.name, gpu.uuid, gpu.memory_gib) == ("NVIDIA H200", "GPU-00000000-0000-0000-0000-000000000001", 80)
    assert gpu.cuda == torch.version.cuda


@pytest.mark.parametrize(
    ("name", "memory_gib", "fitting", "others"),
    [
        ("Tesla T4", 14.6, ["T4", "t4", "nvidia-tesla-t4", "T4-16GB"], ["L4", "T4G"]),
        ("NVIDIA L40S", 44.4, ["L40S"], ["L4", "L40"]),
        ("NVIDIA A100-SXM4-40GB", 39.5, ["A100", "A100-40G"], ["A10", "A10G", "A100-80G"]),
        ("NVIDIA H100 PCIe", 79.2, ["H100", "H100-80G"], ["H200"]),
        ("NVIDIA H200", 139.8, ["H200"], ["H20", "GH200", "A100"]),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 95.0, ["RTX-PRO-6000"], ["A6000"]),
    ],
)
def test_a_gpu_is_known_by_the_name_in_a_cluster_file(name, memory_gib, fitting, others):
    gpu = dataclasses.replace(H100, name=name, memory_gib=memory_gib)
    assert [stated for stated in fitting + others if gpu.is_a(stated)] == fitting


def recorded(ranks, accelerator):
    result = StageResult(name="train", details={RAN_WITH: {"NCCL path": "NVLink"}})
    record_gpus(result, ranks, accelerator)
    return StageResult.model_validate_json(result.model_dump_json())


def test_a_stage_records_each_ranks_gpu():
    ranks = [("b", dataclasses.replace(H100, uuid="GPU-b")), ("a", H100)]
    result = recorded(ranks, "H100")
    assert result.details["gpus"][1] == {"node": "a", **dataclasses.asdict(H100)}
    assert result.details[RAN_WITH] == {
        "gpu": "NVIDIA H100 80GB HBM3",
        "driver": "580.65",
        "CUDA": "13.2",
        "NCCL": "2.29.3",
        GPU_UUIDS: "GPU-a, GPU-b",
        "NCCL path": "NVLink",
    }
    assert result.notes == []
    assert recorded(ranks[::-1], None).details[RAN_WITH] == result.details[RAN_WITH]
    assert recorded([], "H100").details == {RAN_WITH: {"NCCL path": "NVLink"}}


def test_gpus_that_differ_from_the_file_or_from_each_other_are_named():
    odd = dataclasses.replace(H100, name="NVIDIA H200", memory_gib=139.8, driver="590.1")
    assert recorded([*((node, H100) for node in "abcd"), ("e", odd)], "H100").notes == [
        "The cluster file says H100, but this ran on NVIDIA H200 on e.",
        "The ranks differ in their GPU type: NVIDIA H100 80GB HBM3 with 79 GiB on 4 nodes; "
        "NVIDIA H200 with 140 GiB on e.",
        "The ranks differ in their driver: 580.65 on 4 nodes; 590.1 on e.",
    ]
