"""Samples the cluster once a second while a stage runs."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nighttrain.cluster.jobs.nodes import live_nodes
from nighttrain.cluster.model import Layout
from nighttrain.ingest.object_store import StoreUse, object_store_use

STORE_EVERY = 3  # a reading asks every worker, which takes CPU from what is being measured

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    time: float
    data_nodes: int
    store: StoreUse | None


def count_data_nodes(layout: Layout) -> int:
    return sum(len(live_nodes(layout, group)) for group in layout.with_role("data"))


@contextmanager
def watching(layout: Layout) -> Iterator[list[Sample]]:
    samples = [_sample(layout, with_store=True)]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            samples.append(_sample(layout, with_store=len(samples) % STORE_EVERY == 0))

    thread = threading.Thread(target=watch, name="cluster watch", daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join(timeout=15)
    samples.append(_sample(layout, with_store=True))


def _sample(layout: Layout, with_store: bool) -> Sample:
    try:
        store = object_store_use() if with_store else None
    except Exception as error:  # a node that is joining or leaving may not answer
        log.warning("No reading of the object store: %s", error)
        store = None
    return Sample(time.time(), count_data_nodes(layout), store)
