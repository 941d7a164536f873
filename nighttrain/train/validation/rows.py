"""The rows that a checkpoint is scored on, and the account of their scoring."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

import numpy as np
import pyarrow as pa

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.jobs.failures import Failed
from nighttrain.cluster.jobs.nodes import nodes_by_group
from nighttrain.errors import CheckError, InputError
from nighttrain.ingest.block import rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.ledger import Ledger, check_every_row_once, require
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.sources import Catalog
from nighttrain.ingest.work import BLOCK_ROWS, ReadPlan, cycle
from nighttrain.record import Failure
from nighttrain.train.checkpoints.manifest import Validation
from nighttrain.train.job import Job


@dataclass
class Tally:
    ledger: Ledger = field(default_factory=Ledger)
    correct: int = 0
    loss: float = 0.0
    gpus: set[tuple[str, Gpu]] = field(default_factory=set)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> Self:
        parts = list(tallies)
        ledger = Ledger.total(part.ledger for part in parts)
        gpus = {gpu for part in parts for gpu in part.gpus}
        return cls(ledger, sum(part.correct for part in parts), sum(part.loss for part in parts), gpus)


def tally_or_raise(outcome: Tally | Failure) -> Tally:
    if isinstance(outcome, Failure):
        raise Failed(outcome)
    return outcome


def validation_rows(job: Job, catalog: Catalog, workers: int) -> tuple[ReadPlan, LoaderConfig]:
    """Labelled by the checkpoint's own label map, whatever classes the data has now."""
    layout, recipe, index = job.context.layout, job.recipe, catalog.splits["val"]
    position = {name: label for label, name in enumerate(recipe.classes)}
    labels = np.array([position.get(name, -1) for name in catalog.classes], np.int32)[index["label"].to_numpy()]
    if (labels < 0).any():
        stranger = catalog.classes[index["label"][int(labels.argmin())].as_py()]
        raise InputError(f"the validation data has the class {stranger}, which the checkpoint was not trained on")
    index = index.set_column(index.schema.get_field_index("label"), "label", pa.array(labels))

    transform = Transform(recipe.image_size, recipe.augmentation, job.data.max_pixels).for_evaluation()
    config = LoaderConfig(catalog.source, transform, recipe.seed, layout.data_selector, layout.loading_cpus)
    if job.validation.fn != "inline":
        cpus = sum(group.max_cpus for group in layout.with_role("validate"))
        config = dataclasses.replace(config, selector=layout.validation_selector, cpus=cpus)
    return cycle(index, len(index), min(BLOCK_ROWS, math.ceil(len(index) / workers))), config


def begin_validation(job: Job) -> Validation:
    context = job.context
    return Validation(
        attempt=context.attempt,
        job_id=context.job_id,
        way=job.validation.fn,
        code_digest=context.code_digests.get(job.validation.fn),
        started_at=datetime.now(UTC),
    )


def judge(job: Job, validation: Validation, tally: Tally, work: ReadPlan) -> None:
    """Fills in `validation`, or raises if a row was lost or the scores are not numbers."""
    ledger = tally.ledger
    validation.nodes = nodes_by_group(job.context.layout, ledger.nodes)
    validation.rows, validation.gpus = ledger.rows, sorted(tally.gpus, key=str)
    judge_unreadable(job, validation, ledger, work)
    require(check_every_row_once(ledger, rows_of(work.rows)))
    if not math.isfinite(tally.loss):
        raise CheckError(f"the validation loss is {tally.loss}")
    validation.metrics = {"accuracy": tally.correct / ledger.rows, "loss": tally.loss / ledger.rows}


def judge_unreadable(job: Job, validation: Validation, ledger: Ledger, work: ReadPlan) -> None:
    validation.unreadable = ledger.unreadable
    require(ledger.check_readable(len(work.rows), job.data.max_unreadable))
