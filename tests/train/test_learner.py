import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.errors import CheckError, InputError
from nighttrain.selftest.training import RECIPE
from nighttrain.train.learner import Learner, choose_precision
from nighttrain.train.proofs import weights_digest
from nighttrain.train.workloads.choice import workload_of
from tests.support.simulated_gpu import simulated_gpus

CPU = torch.device("cpu")


class Branching(nn.Module):
    """It skips a layer for a batch whose first pixel is 7, and runs out of memory for one whose first is 8."""

    def __init__(self, classes):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(3, 700), nn.Linear(700, 700), nn.Linear(700, classes)
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, images):
        if images[0, 0, 0, 0] == 8:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.steps = self.steps + 1
        hidden = self.first(images.mean(dim=(2, 3)))
        self.computed_in = hidden.dtype
        return self.last(hidden if images[0, 0, 0, 0] == 7 else self.second(hidden))


def with_spare_layer(classes):
    model = Branching(classes)
    model.spare = nn.Linear(2, 2)
    return model


def learner(model="Branching", **changes):
    name = model if model in ("small", "googlenet") else f"{__name__}:{model}"
    return Learner(workload_of(RECIPE.model_copy(update={"model": name, **changes})), CPU, total_steps=10)


def batch(seed=0, first_pixel=0):
    images = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(seed))
    images[0, 0, 0, 0] = first_pixel
    return images, torch.arange(4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("model", "searches"), [("small", False), ("Branching", False), ("with_spare_layer", True), ("googlenet", True)]
)
def test_only_a_model_with_unused_parameters_is_searched_for_them(one_rank, model, searches):
    trained = learner(model)
    assert all(trained.step(*batch()).isfinite() for _ in range(2))
    assert trained.parallel.find_unused_parameters == searches


def test_the_trial_steps_leave_no_trace_and_an_unused_layer_does_not_decay(one_rank):
    trained = learner("with_spare_layer")
    torch.manual_seed(RECIPE.seed)
    fresh = with_spare_layer(10)
    torch.testing.assert_close(trained.model.state_dict(), fresh.state_dict(), rtol=0, atol=0)
    trained.step(*batch())
    assert torch.equal(trained.model.spare.weight, fresh.spare.weight)


@pytest.mark.parametrize(("precision", "dtype"), [("auto", torch.float32), ("bf16", torch.bfloat16)])
def test_the_forward_pass_has_the_precision_and_the_weights_stay_fp32(one_rank, precision, dtype):
    trained = learner(precision=precision)
    loss = trained.step(*batch())
    assert trained.model.computed_in == dtype
    assert {loss.dtype, *(parameter.dtype for parameter in trained.model.parameters())} == {torch.float32}


def test_auto_is_bf16_where_the_ranks_own_gpu_has_it():
    with simulated_gpus([("Tesla T4", 7), ("NVIDIA A10G", 8)]):
        old, new = torch.device("cuda", 0), torch.device("cuda", 1)
        assert [choose_precision("auto", old), choose_precision("auto", new)] == ["fp32", "bf16"]
        assert choose_precision("fp32", new) == "fp32"
        with pytest.raises(InputError, match="bf16, which the Tesla T4 does not have"):
            choose_precision("bf16", old)


def test_a_batch_that_does_not_fit_names_its_setting(one_rank):
    with pytest.raises(CheckError, match=r"4 rows do not fit .* Lower train.batch_size"):
        learner().step(*batch(first_pixel=8))


@pytest.mark.slow
@pytest.mark.extended
def test_a_compiled_model_learns_the_same_and_keeps_its_weights_names(one_rank):
    eager, compiled = learner(), learner(compile=True)
    torch._dynamo.utils.counters.clear()
    for seed in range(3):
        torch.testing.assert_close(compiled.step(*batch(seed)), eager.step(*batch(seed)))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert compiled.state()["model"].keys() == eager.state()["model"].keys()


def skip_and_resume(rank, folder):
    torch.set_num_threads(1)
    join_process_group(dist.FileStore(str(folder / "store")), rank, 3, CPU, timeout_s=60)
    steps = [batch(10 * step + rank, first_pixel=7 if step == rank else 0) for step in range(5)]
    whole = learner()
    for one in steps[:3]:
        whole.step(*one)
    resumed = learner()
    resumed.restore(copy.deepcopy(whole.state()))
    for trained in (whole, resumed):
        for one in steps[3:]:
            trained.step(*one)
    (folder / f"rank-{rank}").write_text(" ".join(weights_digest(one.model.state_dict()) for one in (whole, resumed)))
    dist.destroy_process_group()


@pytest.mark.slow
def test_ranks_that_skip_a_layer_now_and_then_agree_and_resume_exactly(tmp_path):
    torch.multiprocessing.spawn(skip_and_resume, (tmp_path,), nprocs=3)
    digests = [digest for file in tmp_path.glob("rank-*") for digest in file.read_text().split()]
    assert digests == [digests[0]] * 6
