"""Scores the validation split. The built-in ways differ only in who calls this."""

import pickle
from collections.abc import Iterable

import pyarrow as pa
import ray
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from nighttrain.cluster.cuda import require_cuda
from nighttrain.cluster.gpus import Gpu, describe_gpu
from nighttrain.cluster.jobs.failures import failure_here
from nighttrain.cluster.jobs.nodes import this_node, this_node_name
from nighttrain.ingest.batches import batches
from nighttrain.ingest.block import Block
from nighttrain.ingest.loaders.tuned import unpack
from nighttrain.record import Failure
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.job import Job
from nighttrain.train.models import blaming_model, build_model, logits_of
from nighttrain.train.validation.rows import Tally


def load_model(job: Job, checkpoint: StoredCheckpoint, device: torch.device) -> nn.Module:
    recipe = job.recipe  # not the manifest's: storage does not decide what is imported
    model = build_model(recipe.model, len(recipe.classes), recipe.transform_input)
    weights = checkpoint.load()["model"]
    with blaming_model(recipe.model):
        model.load_state_dict(weights)
    return model.to(device).eval()


def device_of(job: Job) -> torch.device:
    """For a task or actor, to which Ray shows only the GPUs that it reserved."""
    return torch.device("cuda" if not job.context.layout.emulated and ray.get_gpu_ids() else "cpu")


def gpu_of(device: torch.device) -> Gpu | None:
    if device.type != "cuda":
        return None
    require_cuda()  # this node may have joined after the others were inspected
    return describe_gpu(device)


@torch.no_grad()
def score(job: Job, model: nn.Module, blocks: Iterable[Block], device: torch.device, gpu: Gpu | None) -> Tally:
    tally = Tally(gpus={(this_node_name(), gpu)} if gpu else set())
    tally.ledger.nodes.add(this_node())
    for batch in batches(tally.ledger.watch(blocks), device, job.validation.batch_size):
        with blaming_model(job.recipe.model):
            logits = logits_of(model, batch.images, job.recipe.model)
            tally.loss += cross_entropy(logits.double(), batch.labels, reduction="sum").item()
        tally.correct += int((logits.argmax(dim=1) == batch.labels).sum())
        tally.ledger.used.append(batch.rows)
    return tally


class Scorer:
    """A `map_batches` actor: it loads the checkpoint once, and turns each block into a tally."""

    def __init__(self, job: Job, checkpoint: StoredCheckpoint) -> None:
        self._job, self._checkpoint, self._device = job, checkpoint, device_of(job)
        self._model: nn.Module | None = None
        self._gpu: Gpu | None = None
        layout = job.context.layout
        if not layout.emulated and self._device.type == "cpu" and layout.validation_group:
            # It scores a model that was sized for GPUs, and Ray gives an actor without CPUs one thread.
            torch.set_num_threads(max(1, layout.validation_group.max_cpus // layout.validators))

    def __call__(self, block: pa.Table) -> pa.Table:
        outcome: Tally | Failure
        try:
            if self._model is None:
                self._gpu = gpu_of(self._device)
                self._model = load_model(self._job, self._checkpoint, self._device)
            outcome = score(self._job, self._model, unpack(block), self._device, self._gpu)
        except Exception as error:  # Ray Data would wrap it beyond recognition
            outcome = failure_here(error, self._gpu)
        return pa.table({"outcome": [pickle.dumps(outcome)]})
