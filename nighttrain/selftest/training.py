"""Checks of the trainer, as the only rank of its process group."""

import importlib.util
import io
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from nighttrain.cluster.jobs.rendezvous import join_process_group
from nighttrain.errors import CheckError
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.checkpoints.snapshot import Snapshot
from nighttrain.train.learner import Learner
from nighttrain.train.randomness import gather_random_states, restore_random_state
from nighttrain.train.step_log import StepLog
from nighttrain.train.workloads.choice import workload_of

RECIPE = Recipe(
    model="small",
    weights=None,
    classes=list("0123456789"),
    image_size=32,
    augmentation="none",
    epochs=1,
    trainers=1,
    batch_size=16,
    learning_rate=0.001,
    seed=0,
    data_fingerprint="",
)
LOSS_TOLERANCE = 0.05


def random_state(device: torch.device) -> dict[str, float]:
    def draw() -> list[Any]:
        return [torch.rand(4, device=device).tolist(), torch.rand(4).tolist(), random.gauss(0, 1), np.random.normal()]

    with one_rank(device):
        draw()
        [state] = _stored(gather_random_states(device))
    first = draw()
    restore_random_state(state, device)
    if draw() != first:
        raise CheckError("the restored generators drew other numbers")
    return {}


def resume(device: torch.device) -> dict[str, float]:
    torch.backends.cudnn.deterministic = True
    batches = [_batch(RECIPE, device) for _ in range(6)]
    with one_rank(device):
        whole = Learner(workload_of(RECIPE), device, len(batches))
        for batch in batches[:3]:
            whole.step(*batch)
        state = _stored(Snapshot().take(whole.state()))
        for batch in batches[3:]:
            whole.step(*batch)
        resumed = Learner(workload_of(RECIPE), device, len(batches))
        resumed.restore(state)
        log = StepLog(device)
        for batch in batches[3:]:
            log.take(partial(resumed.step, *batch))
        log.read()
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    return {"step_ms": 1000 * log.steps[-1].seconds}


def precision(device: torch.device) -> dict[str, float]:
    """The figures' names say which model ran: ResNet-50 takes a GPU, and torchvision."""
    recipe, steps, on_gpu = RECIPE, 6, device.type == "cuda"
    if on_gpu:
        model = "resnet50" if importlib.util.find_spec("torchvision") else "small"
        rows = 128 if torch.cuda.mem_get_info(device)[0] > 14 << 30 else 16
        recipe, steps = RECIPE.model_copy(update={"model": model, "image_size": 224, "batch_size": rows}), 40
    figures, first_losses, batch = {"batch_size": float(recipe.batch_size)}, [], _batch(recipe, device)
    with one_rank(device):
        for name in ("fp32", "bf16"):
            learner, log = (
                Learner(workload_of(recipe.model_copy(update={"precision": name})), device, steps),
                StepLog(device),
            )
            if on_gpu:
                torch.cuda.reset_peak_memory_stats(device)
            for _ in range(steps):
                log.take(partial(learner.step, *batch))
            log.read()
            first_losses.append(log.steps[0].loss)
            steady = [step.seconds for step in log.steps[steps // 2 :]]
            figures[f"{recipe.model}_{name}_rows_per_s"] = recipe.batch_size * len(steady) / sum(steady)
            if on_gpu:
                figures[f"{recipe.model}_{name}_peak_gib"] = torch.cuda.max_memory_allocated(device) / 2**30
    if abs(first_losses[1] / first_losses[0] - 1) > LOSS_TOLERANCE:
        raise CheckError(f"the first loss is {first_losses[0]:.3f} in fp32, but {first_losses[1]:.3f} in bf16")
    return figures


@contextmanager
def one_rank(device: torch.device) -> Iterator[None]:
    join_process_group(dist.HashStore(), 0, 1, device, timeout_s=60)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _batch(recipe: Recipe, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    images = torch.randn(recipe.batch_size, recipe.image_size, recipe.image_size, 3, device=device)
    return images.permute(0, 3, 1, 2), torch.randint(len(recipe.classes), (recipe.batch_size,), device=device)


def _stored(state: Any) -> Any:
    """As a checkpoint's file gives it back."""
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)
