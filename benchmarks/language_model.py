"""The language model: our loop against a bare torch loop, and its perplexity against a byte bigram model's.

    bible -l 100 Gen1:1-Rev22:21 > kjv.txt        # from Debian's bible-kjv
    python -m benchmarks.language_model kjv.txt

The two loops take turns on the same trainers, with the same model, FSDP2 and rows. Ours also writes its checkpoints.
"""

import argparse
import math
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.distributed.fsdp import fully_shard

from benchmarks.harness import local_cluster
from nighttrain.cluster.jobs.trainers import Trainer, run_trainers
from nighttrain.cluster.spec import StageContext
from nighttrain.ingest.sources import DataSettings
from nighttrain.record import StageResult
from nighttrain.stages.train import TRAIN
from nighttrain.train.checkpoints.manifest import Recipe
from nighttrain.train.job import Job
from nighttrain.train.settings import CheckpointSettings, TrainSettings, ValidationSettings
from nighttrain.train.step_log import warm_up_steps
from nighttrain.train.tokens import Tokens
from nighttrain.train.workloads.llama import Llama


def stream(tokens: Tokens, split: str) -> tuple[np.ndarray, np.ndarray]:
    rows = tokens.rows(split)
    inputs, targets = zip(*(rows[row] for row in range(len(rows))), strict=True)
    return np.stack(inputs), np.stack(targets)


def bare_loop(recipe: Recipe, tokens: Tokens, trainer: Trainer) -> float:
    """Tokens a second, with every row in memory and nothing logged or saved."""
    inputs, targets = (torch.from_numpy(one).to(trainer.device) for one in stream(tokens, "train"))
    model = Llama(recipe.architecture).to(trainer.device)
    for module in [*model.model.layers, model]:
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters(), lr=recipe.learning_rate)
    steps = torch.randperm(len(inputs)).split(recipe.batch_size * trainer.world_size)[:-1]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(steps))
    warm_up = warm_up_steps(len(steps))
    for number, rows in enumerate(steps):
        if number == warm_up:
            began = time.perf_counter()
        own = rows[trainer.rank :: trainer.world_size]
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs[own]).flatten(0, 1), targets[own].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    loss.item()
    return sum(map(len, steps[warm_up:])) * recipe.sequence_length / (time.perf_counter() - began)


def bare(
    context: StageContext,
    settings: TrainSettings,
    data: DataSettings,
    checkpoint: CheckpointSettings,
    validation: ValidationSettings,
) -> StageResult:
    layout, recipe = context.layout, Job.of(context, data, settings, checkpoint, validation).recipe
    work, folder = partial(bare_loop, recipe, Tokens.load(context.data_folder)), context.job_folder / "ray"
    rate = run_trainers(work, group=layout.train_group, count=layout.trainers, emulated=layout.emulated, folder=folder)
    return StageResult(name="bare", details={"tokens_per_s": rate})


def bigram_perplexity(tokens: Tokens) -> float:
    """With the smoothing that suits the held-out text best, which flatters it."""
    counts = np.zeros((tokens.vocabulary.size,) * 2)
    np.add.at(counts, stream(tokens, "train"), 1)
    inputs, targets = stream(tokens, "val")
    pairs = inputs[targets >= 0], targets[targets >= 0]
    chances = ((counts + k) / (counts + k).sum(axis=1, keepdims=True) for k in (1, 0.1, 0.01, 0.001))
    return min(math.exp(-np.log(one[pairs]).mean()) for one in chances)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path, help="what the perplexities are measured on")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # the nodes import this module
    with local_cluster("train/lm") as cluster:
        ratios = []
        for _ in range(arguments.repeats):
            # Validation has other GPUs, but here it would take the trainers' cores. So only the last step is saved.
            run = cluster.new_run({"checkpoint.every_steps": 10**6})
            ours = run.train().metric("train.tokens_per_s").value
            theirs = run.stage("bare", "benchmarks.language_model:bare", **TRAIN.arguments(run.settings)).details
            ratios.append(ours / theirs["tokens_per_s"])
            print(f"tokens a second: ours {ours:,.0f}, bare {theirs['tokens_per_s']:,.0f}", flush=True)
        print(f"ours / bare: {statistics.median(ratios):.3f} ({min(ratios):.3f}–{max(ratios):.3f}), target 0.95")

        run = cluster.new_run({"data.path": str(arguments.text.resolve())})
        trained = run.train()
        perplexity = run.validate(trained).metric("validation.perplexity").value
        bigram = bigram_perplexity(Tokens.load(run.context("").data_folder))
        seconds = trained.details["loop"]["seconds"]
        print(f"held-out perplexity: {perplexity:.2f} after {seconds:.0f} s of training; a bigram model's {bigram:.2f}")
    return 0 if statistics.median(ratios) >= 0.95 and perplexity < bigram else 1


if __name__ == "__main__":
    sys.exit(main())
