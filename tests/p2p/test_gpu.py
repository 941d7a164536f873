import inspect

import pytest
import torch
from torch.distributed import _symmetric_memory

from tests.p2p.ranks import run


def test_torch_still_has_the_private_api_that_cuda_uses():
    assert {"dtype", "device"} <= inspect.signature(_symmetric_memory.empty).parameters.keys()
    assert list(inspect.signature(_symmetric_memory.rendezvous).parameters)[:2] == ["tensor", "group"]
    assert "TORCH_SYMMMEM_IMPLICIT_POOL" in inspect.getsource(_symmetric_memory)
    handle = _symmetric_memory._SymmetricMemory
    for method, parameters in [
        (handle.put_signal, ["dst_rank", "channel", "timeout_ms"]),
        (handle.wait_signal, ["src_rank", "channel", "timeout_ms"]),
        (handle.get_buffer, ["rank", "sizes", "dtype"]),
    ]:
        positions = [method.__doc__.index(f" {parameter}:") for parameter in parameters]
        assert positions == sorted(positions)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("benchmark", ["sendrecv", "signal"])
def test_gpus_run_nccl_and_cuda_by_default(benchmark):
    result = run(benchmark, on_gpus=True, sizes=[4, "300M"])
    assert result.status == "completed"
    assert {metric.labels["transport"] for metric in result.metrics} == {"gloo", "nccl", "shm", "cuda"}


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() != 1, reason="needs exactly one GPU")
@pytest.mark.parametrize("benchmark", ["sendrecv", "signal"])
def test_two_ranks_can_try_cuda_on_one_gpu(benchmark):
    environment = {"TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"}
    assert run(benchmark, on_gpus=True, environment=environment, transports="cuda").status == "completed"
