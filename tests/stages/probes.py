"""Stages of the tests' own. Each tries many things within one start of the trainers."""

import itertools
import os
import time
from functools import partial

import numpy as np
import ray
import torch

from nighttrain.cluster.jobs.trainers import run_trainers
from nighttrain.cluster.spec import StageContext
from nighttrain.errors import UserCodeError
from nighttrain.ingest.batches import batches
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.ledger import Ledger, check_every_row_once
from nighttrain.ingest.loaders import users
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.loaders.passes import open_loader
from nighttrain.ingest.loaders.ray_data import place_data_tasks
from nighttrain.ingest.settings import IngestSettings
from nighttrain.ingest.sources import DataSettings, scan
from nighttrain.ingest.work import cycle
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.storage import Location
from nighttrain.train.checkpoints.saver import Saver
from nighttrain.train.checkpoints.store import CheckpointStore
from nighttrain.train.settings import CheckpointSettings
from tests.support.data import RECIPE, manifest_at


def _run(context, function, folder):
    group = context.layout.train_group
    details = run_trainers(function, group=group, count=2, emulated=context.layout.emulated, folder=folder)
    return StageResult(name="probe", details=details)


def load_each_way(context: StageContext, paths: list[str], rows: int):
    return _run(context, partial(_load_each_way, context.layout, paths, rows), context.job_folder / "ray")


def _load_each_way(layout, paths, rows, trainer):
    found = {}
    for path, loader in itertools.product(paths, ["reference", "tuned", "torch", "mock"]):
        catalog = scan(DataSettings(path=path))
        config = LoaderConfig(catalog.source, Transform(32, "none"), 0, layout.data_selector, layout.loading_cpus)
        work, ledger, tensors = cycle(catalog.splits["train"], rows, block_rows=8), Ledger(), {}
        for batch in batches(ledger.watch(open_loader(loader, work, config, trainer)()), trainer.device, 4):
            ledger.used.append(batch.rows)
            for row, image, label in zip(batch.rows, batch.images, batch.labels, strict=True):
                tensors[int(row["epoch"]), int(row["id"])] = (image.cpu().numpy().copy(), int(label))
        tensors = {key: value for part in trainer.gather(tensors) for key, value in part.items()}
        baseline = tensors if loader == "reference" else baseline  # noqa: F821
        total = Ledger.total(trainer.gather(ledger))
        shared = baseline.keys() & tensors.keys()
        found[f"{path} {loader}"] = {
            "once": check_every_row_once(total, rows_of(work.rows)).passed,
            "unreadable": list(total.unreadable),
            "kinds": sorted({f"{image.dtype} {image.shape}" for image, _ in tensors.values()}),
            "same_labels": all(tensors[key][1] == baseline[key][1] for key in shared),
            "distance": max(float(np.abs(tensors[key][0] - baseline[key][0]).mean()) for key in shared),
        }
    return found


def try_loaders(context: StageContext, settings: IngestSettings, names: list[str]):
    def outcome(name):
        try:
            dataset, rows = users.dataset(f"loaders:{name}", settings.rows)
            used = [
                block.rows for block in users.blocks(f"loaders:{name}", dataset.iterator(), settings.batch_size, False)
            ]
        except UserCodeError as error:
            return f"user code: {error}"
        return users.check_rows(Ledger(used), rows).detail

    place_data_tasks(context.layout.data_selector)
    return StageResult(name="probe", details={name: outcome(name) for name in names})


def save_each_way(context: StageContext, root: Location, ways: list[CheckpointSettings], saves: int):
    return _run(context, partial(_save_each_way, root, ways, saves), root / "job")


def _save_each_way(root, ways, saves, trainer):
    weights, steps, most_in_flight = torch.zeros(1000, device=trainer.device), itertools.count(1), 0
    for settings in ways:
        saver = Saver(root / "job", settings, validate=False)
        for step in itertools.islice(steps, saves):
            saver.save(lambda: {"weights": weights.fill_(step)}, manifest_at(step), lambda _: None)  # noqa: B023
            weights.fill_(-1)  # as the next step would
            most_in_flight = max(most_in_flight, sum(not timing.durable_s for timing in saver.timings))
        saver.finish()
    stored = CheckpointStore(root, RECIPE).checkpoints() if trainer.rank == 0 else []
    held = {str(one.step): one.load()["weights"].unique().tolist() for one in stored}
    return {"held": held, "most_in_flight": most_in_flight}


def hang(context: StageContext):
    os.write(1, b"before caf\xe9 after\n")
    Progress(text="from the head").emit()
    on_a_trainer = ray.remote(num_cpus=0, label_selector=context.layout.train_group.selector)
    ray.get(on_a_trainer(lambda: Progress(text="from a worker").emit()).remote())
    time.sleep(3600)
