import pytest
import torch
import torch.distributed as dist

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan


@pytest.fixture
def plan(tmp_path):
    def plan(overrides, name="train/async", only=()):
        return make_plan(Request(name, tmp_path, overrides={"data.generated_rows": 8} | overrides, only=only))

    return plan


@pytest.fixture
def one_rank():
    join_process_group(dist.HashStore(), 0, 1, torch.device("cpu"), timeout_s=60)
    yield
    dist.destroy_process_group()
