"""Shards a model's weights, gradients and optimizer state over all ranks, with FSDP2."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from nighttrain.train.blocks import place


def shard(model: nn.Module, blocks: list[nn.Module], device: torch.device, in_bf16: bool) -> None:
    """Every rank calls this together, and gets its share of rank 0's weights."""
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    policy = MixedPrecisionPolicy()
    if in_bf16 and not any(buffer.is_floating_point() for buffer in model.buffers()):  # batch norm's stay fp32
        policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32, cast_forward_inputs=False)
    done: set[nn.Module] = set()
    for unit in [*blocks, model]:
        for tensor in place(unit, device, done):
            tensor.data = tensor.data.contiguous()
            dist.broadcast(tensor.data, src=0)
        fully_shard(unit, mesh=mesh, mp_policy=policy)
