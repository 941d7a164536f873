"""Checks of FSDP2, its checkpoints and the language model's speed, as the only rank of a process group."""

import io
from functools import partial
from typing import Any

import torch

from nighttrain.cluster.gpu_types import peak_flops
from nighttrain.errors import CheckError
from nighttrain.selftest.training import LOSS_TOLERANCE, one_rank
from nighttrain.train.architectures import LM_DEFAULTS, LM_GPU_MODEL
from nighttrain.train.checkpoints import dcp
from nighttrain.train.checkpoints.manifest import Recipe, Vocabulary
from nighttrain.train.checkpoints.shards import nest, whole
from nighttrain.train.checkpoints.snapshot import Snapshot
from nighttrain.train.learner import Learner
from nighttrain.train.step_log import StepLog
from nighttrain.train.workloads.lm import LanguageModel

RECIPE = Recipe(
    workload="lm",
    model="small",
    weights=None,
    tokenizer=Vocabulary(name="bytes", size=257, end_token=256),
    sequence_length=64,
    epochs=1,
    trainers=1,
    batch_size=4,
    learning_rate=0.001,
    clip_grad_norm=1,
    strategy="fsdp2",
    seed=0,
    data_fingerprint="",
)


def fsdp(device: torch.device) -> dict[str, float]:
    batch, losses = _batch(RECIPE, device), []
    with one_rank(device):
        for changes in ({"strategy": "ddp"}, {"accumulation_steps": 2, "activation_checkpointing": True}):
            learner = Learner(LanguageModel(RECIPE.model_copy(update=changes)), device, total_steps=10)
            losses.append([learner.step(*batch).item() for _ in range(10)][-1])
    if abs(losses[1] - losses[0]) > LOSS_TOLERANCE:
        raise CheckError(f"the tenth loss is {losses[0]:.3f} with DDP, but {losses[1]:.3f} with FSDP2")
    return {}


def sharded_save(device: torch.device) -> dict[str, float]:
    batch = _batch(RECIPE, device)
    with one_rank(device):
        saved, restored = (Learner(LanguageModel(RECIPE), device, total_steps=3) for _ in range(2))
        saved.step(*batch)
        expected = _tensors(saved)
        files = dcp.RankFiles(Snapshot().take(saved.state()), rank=0)
        saved.step(*batch)  # which must not show in the files
        contents = {name: io.BytesIO() for name in files.writers}
        for name, write in files.writers.items():
            write(contents[name])
        reader = dcp.Reader(dcp.index(files.keys, files.pieces), lambda key: True, restored.room_for())
        for name in reader.files:
            reader.consumer(name)(contents[name].getvalue())
        restored.restore(nest(reader.values))
        torch.testing.assert_close(_tensors(restored), expected, rtol=0, atol=0)
        restored.step(*batch).item()
    return {}


def mfu(device: torch.device) -> dict[str, float]:
    recipe, steps = RECIPE, 6
    if device.type == "cuda":
        changes = {"model": LM_GPU_MODEL, "batch_size": LM_DEFAULTS[LM_GPU_MODEL][0], "sequence_length": 2048}
        recipe, steps = RECIPE.model_copy(update=changes), 20
    workload, batch = LanguageModel(recipe), _batch(recipe, device)
    with one_rank(device):
        learner, log = Learner(workload, device, steps), StepLog(device)
        for _ in range(steps):
            log.take(partial(learner.step, *batch))
        log.read()
    if log.steps[-1].loss >= log.steps[0].loss:
        raise CheckError(f"the loss of one batch went from {log.steps[0].loss:.3f} to {log.steps[-1].loss:.3f}")
    steady = [step.seconds for step in log.steps[steps // 2 :]]
    tokens_per_s = batch[0].numel() * len(steady) / sum(steady)
    figures = {f"{recipe.model}_tokens_per_s": tokens_per_s}
    if device.type == "cuda" and (peak := peak_flops([torch.cuda.get_device_name(device)], learner.precision)):
        figures["mfu"] = tokens_per_s * recipe.architecture.flops_per_token(recipe.sequence_length) / peak
    return figures


def _batch(recipe: Recipe, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    tokens = torch.randint(256, (recipe.batch_size, recipe.sequence_length + 1), device=device)
    return tokens[:, :-1], tokens[:, 1:]


def _tensors(learner: Learner) -> list[Any]:
    moments = [value for state in learner.optimizer.state.values() for value in state.values()]
    return [whole(value).detach().clone() for value in [*learner.model.parameters(), *moments]]
