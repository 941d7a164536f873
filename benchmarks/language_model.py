"""The language model: our loop against a bare torch loop, and its perplexity against a byte bigram model's.

    bible -l 100 Gen1:1-Rev22:21 > kjv.txt        # from Debian's bible-kjv
    python -m benchmarks.language_model kjv.txt

The two loops take turns in the same processes, with the same model, FSDP2 and rows. Ours also saves its last step.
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
from nighttrain.train.loop import _Training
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


def in_turns(job: Job, turns: int, trainer: Trainer) -> list[tuple[float, float]]:
    tokens, rates = Tokens.load(job.context.data_folder), []
    for turn in range(turns):
        training = _Training(job, trainer)
        training.saver._validate = False  # validation has other GPUs, but here it would take the trainers' cores
        if turn % 2:
            report, bare = training.run(), bare_loop(job.recipe, tokens, trainer)
        else:
            bare, report = bare_loop(job.recipe, tokens, trainer), training.run()
        torch.distributed.barrier()
        if trainer.rank == 0:  # or the next turn would resume from it
            for checkpoint in job.folder.children():
                if checkpoint.name.startswith("step-"):
                    checkpoint.delete_folder()
        torch.distributed.barrier()
        rows_per_s = (report.rows - report.warm_up_rows) / (report.seconds - report.warm_up_s)
        rates.append((rows_per_s * job.recipe.sequence_length, bare))
    return rates


def loops(
    context: StageContext,
    settings: TrainSettings,
    data: DataSettings,
    checkpoint: CheckpointSettings,
    validation: ValidationSettings,
    turns: int,
) -> StageResult:
    layout, job = context.layout, Job.of(context, data, settings, checkpoint, validation)
    work, group = partial(in_turns, job, turns), layout.train_group
    rates = run_trainers(work, group=group, count=layout.trainers, emulated=layout.emulated, folder=job.folder)
    return StageResult(name="loops", details={"rates": rates})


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
    parser.add_argument("text", type=Path, nargs="?", help="what the perplexities are measured on")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # the nodes import this module
    with local_cluster("train/lm") as cluster:
        run = cluster.new_run({"data.generated_text_bytes": 150_000, "checkpoint.every_steps": 10**6})
        arguments_of_stage = TRAIN.arguments(run.settings) | {"turns": arguments.repeats}
        result = run.stage("loops", "benchmarks.language_model:loops", **arguments_of_stage)
        if result.failure:
            sys.exit(f"{result.failure.message}\n{result.failure.traceback}")
        ratios = [ours / bare for ours, bare in result.details["rates"]]
        ours, bare = map(statistics.median, zip(*result.details["rates"], strict=True))
        print(f"tokens a second: ours {ours:,.0f}, bare {bare:,.0f}")
        spread = f"{min(ratios):.3f}–{max(ratios):.3f}"
        print(f"ours / bare: {statistics.median(ratios):.3f} ({spread}), target 0.95", flush=True)
        if not arguments.text:
            return int(statistics.median(ratios) < 0.95)

        run = cluster.new_run({"data.path": str(arguments.text.resolve())})
        trained = run.train()
        perplexity = run.validate(trained).metric("validation.perplexity").value
        bigram = bigram_perplexity(Tokens.load(run.context("").data_folder))
        seconds = trained.details["loop"]["seconds"]
        print(f"held-out perplexity: {perplexity:.2f} after {seconds:.0f} s of training; a bigram model's {bigram:.2f}")
    return 0 if statistics.median(ratios) >= 0.95 and perplexity < bigram else 1


if __name__ == "__main__":
    sys.exit(main())
