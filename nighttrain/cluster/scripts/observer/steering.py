"""Fills in what a script leaves to Ray's defaults, and fits the script to a rehearsal."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from .config import Config
from .process import Process

START_TRIES = 15  # each waits a minute for nodes; Ray's default is to try for ever
TOKEN_MEMORY = 1 << 20  # Ray refuses a worker that asks for nothing


def place_trainer(process: Process, trainer: Any) -> None:
    config, scaling, run = process.config, trainer.scaling_config, trainer.run_config
    if run.storage_path == sys.modules["ray.train.constants"].DEFAULT_STORAGE_PATH and not run.storage_filesystem:
        run.storage_path = config.checkpoints  # the default is a folder that only the head has
    if run.failure_config.controller_failure_limit < 0:
        run.failure_config.controller_failure_limit = START_TRIES
    names_its_nodes = scaling.label_selector or scaling.accelerator_type not in (None, config.accelerator)
    if not names_its_nodes:
        scaling.label_selector = config.selector or None
        _fit_to_gpus(process, scaling)
    if config.emulated and scaling.num_gpus_per_worker:
        scaling.use_gpu, scaling.resources_per_worker = False, {"CPU": 1}
        if getattr(trainer.backend_config, "backend", None):
            trainer.backend_config.backend = "gloo"
    if config.is_rehearsal:  # its nodes have a CPU or two each
        scaling.resources_per_worker = {"GPU": scaling.num_gpus_per_worker, "memory": TOKEN_MEMORY}


def _fit_to_gpus(process: Process, scaling: Any) -> None:
    config, each = process.config, scaling.num_gpus_per_worker
    if scaling.min_workers * each <= config.gpus or (config.emulated and not config.gpus):
        return
    if not config.is_rehearsal:
        raise ValueError(
            f"ScalingConfig asks for {scaling.min_workers * each:g} GPUs, and the {config.role} nodes have at most "
            f"{config.gpus}. Lower num_workers, or add nodes to the cluster."
        )
    workers = max(1, int(config.gpus / each))
    process.note(f"The script asks for {scaling.min_workers} workers, and this rehearsal has GPUs for {workers}.")
    scaling.num_workers = workers


def place_data_tasks(process: Process, options: Any) -> None:
    """Ray Data uses none of a labelled node's CPUs unless its selector names the label."""
    options.label_selector = options.label_selector or process.config.data_selector or None


class FileRendezvous:
    """Takes the place of the ranks' TCPStore, which would listen on every interface."""

    def __init__(self, config: Config) -> None:
        self._folder, self._calls = Path(config.folder), itertools.count()

    def __call__(
        self, original: Callable[..., Any], host: str, port: int, rank: int, size: int, timeout: timedelta, *_: Any
    ) -> Any:
        # Ranks that make a second process group must not find the keys of their first.
        store = sys.modules["torch.distributed"].FileStore(
            str(self._folder / f"store-{port}-{next(self._calls)}"), size
        )
        store.set_timeout(timeout)
        return store


def refuse_torchrun(*_: Any, **__: Any) -> None:
    sys.exit(
        "torchrun would listen on every interface, and start its ranks on the head. "
        "Give the job `launcher: torchrun`, and a command such as `python train.py`."
    )
