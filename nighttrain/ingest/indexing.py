"""The job that indexes new tar shards. It runs on the cluster, since that means reading all of them."""

import ray

from nighttrain.cluster.spec import StageContext
from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import some
from nighttrain.ingest.sources.tar_shards import IndexStore, Shard
from nighttrain.progress import Progress, Ticker
from nighttrain.record import StageResult
from nighttrain.storage import Location, retry


def index(context: StageContext, shards: list[Shard], folder: Location) -> StageResult:
    """Goes on after a bad shard, so that one run names them all."""
    task, tick, text = ray.remote(_index_one), Ticker(), f"indexing {count(len(shards), 'shard')}"
    Progress(text=text).emit()
    running = {task.remote(shard, IndexStore(folder)): shard.file.uri for shard in shards}
    faults = {}
    while running:
        [done], _ = ray.wait(list(running))
        url = running.pop(done)
        if fault := ray.get(done):
            faults[url] = fault
        tick(1 - len(running) / len(shards), text)
    if faults:
        first, *others = sorted(faults)
        raise InputError(faults[first] + (f" These are bad too: {some(others, 20)}." if others else ""))
    return StageResult(name="index")


def _index_one(shard: Shard, store: IndexStore) -> str | None:
    try:
        found = shard.index()
    except InputError as error:
        return str(error)
    retry(lambda: store.save(shard, found))
    return None
