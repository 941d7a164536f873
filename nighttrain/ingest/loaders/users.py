"""A pipeline of the user's: a function that builds a Ray Dataset, which the trainers consume as theirs would."""

import contextlib
import inspect
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray.data
from ray.exceptions import RayError, RayTaskError

from nighttrain.common.user_code import blaming, load_function
from nighttrain.errors import UserCodeError
from nighttrain.ingest.block import ROW, Block
from nighttrain.ingest.ledger import EVERY_ROW_ONCE, Ledger
from nighttrain.record import Check
from nighttrain.storage import is_outage

NO_ID = -1


def dataset(name: str, rows: int, **offered: Any) -> tuple[ray.data.Dataset, int]:
    """Its first `rows` rows, and how many that are. The function gets those of `offered` that it has parameters for."""
    function = load_function(name)
    with _blaming(name):
        parameters = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        built = function(**{key: value for key, value in offered.items() if takes_all or key in parameters})
        if not isinstance(built, ray.data.Dataset):
            raise UserCodeError(f"{name} must return a ray.data.Dataset, and returned {built!r:.100}")
        if isinstance(built, ray.data.dataset.MaterializedDataset):
            raise UserCodeError(f"{name} returned a materialized Dataset, so no pass would load anything")
        limited = built.limit(rows)
        if not (due := limited.count()):
            raise UserCodeError(f"{name} returned a Dataset without rows")
    return limited, due


def blocks(name: str, shard: ray.data.DataIterator, batch_size: int, for_model: bool) -> Iterator[Block]:
    with _blaming(name):
        for batch in shard.iter_batches(batch_size=batch_size):
            yield _block(name, batch, for_model)


def check_rows(ledger: Ledger, due: int) -> Check:
    ids = np.concatenate([np.empty(0, ROW), *ledger.used])["id"]
    known, times = np.unique(ids[ids != NO_ID], return_counts=True)
    if len(ids) != due:
        detail = f"{len(ids):,} rows arrived, and the Dataset counts {due:,}"
    elif len(repeated := known[times > 1]):
        detail = f"{len(repeated):,} repeated, such as id {repeated[0]}. If `id` is no row's own, rename that column"
    else:
        how = "checked by id" if len(known) else "counted, since there is no column `id` of whole numbers"
        return Check(name=EVERY_ROW_ONCE, passed=True, detail=f"{due:,} rows, {how}")
    return Check(name=EVERY_ROW_ONCE, passed=False, detail=detail)


def _block(name: str, batch: Any, for_model: bool) -> Block:
    def whole_numbers(column: str) -> bool:
        return column in batch and batch[column].ndim == 1 and batch[column].dtype.kind in "iu"

    rows = np.zeros(len(next(iter(batch.values()))), ROW)
    rows["id"] = batch["id"] if whole_numbers("id") else NO_ID
    rows["label"] = batch["label"] if whole_numbers("label") else 0
    images = batch.get("image", np.empty(0, object))
    is_tensor = images.dtype.kind == "f" or (images.dtype == np.uint8 and images.shape[3:] == (3,))
    if for_model and not (is_tensor and whole_numbers("label")):
        raise UserCodeError(
            f"ingest.step is model, so {name} must give each row a whole number as `label`, and an `image` of "
            "3 × H × W float32 or H × W × 3 uint8"
        )
    return Block(rows, images if is_tensor else np.empty((len(rows), 0), np.float32), received_at=time.time())


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """A node that dies under the pipeline, or storage that fails it, is not its fault."""
    try:
        yield
    except (Exception, SystemExit) as error:
        root: BaseException = error
        while isinstance(root, RayTaskError):
            root = root.cause
        if isinstance(root, RayError) or (isinstance(root, OSError) and is_outage(root)):
            raise
        with blaming(name, remote_traceback=str(error) if root is not error else ""):
            raise root from None
