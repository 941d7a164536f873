"""What our Ray Data pipelines share: where their tasks run, and how work becomes read tasks."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from nighttrain.cluster.jobs.nodes import TOKEN_MEMORY
from nighttrain.ingest.loaders.config import LoaderConfig
from nighttrain.ingest.shuffle import SHUFFLE_WINDOW
from nighttrain.ingest.work import ReadPlan

ROWS_PER_TASK = 2048


def place_data_tasks(selector: dict[str, str]) -> None:
    """Applies to every dataset that this process creates from now on."""
    context = ray.data.DataContext.get_current()
    context.execution_options.label_selector = selector or None
    context.enable_progress_bars = False
    context.raise_original_map_exception = True  # wrapped, every error would look like Ray's own, and be retried


class _Reads(ray.data.Datasource):
    def __init__(self, reads: list[ReadPlan], read: Callable[[ReadPlan], Iterable[pa.Table]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._reads, self._read = reads, read

    def get_name(self) -> str:
        return "Images"

    def estimate_inmemory_data_size(self) -> None:
        return None  # given a size, Ray would cut our blocks up

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None)
        return [ray.data.ReadTask(_read_function(self._read, work), unknown) for work in self._reads]


def _read_function(read: Callable[[ReadPlan], Iterable[pa.Table]], work: ReadPlan) -> Callable[[], Iterable[pa.Table]]:
    return lambda: read(work)  # not a partial: Ray asks for the __name__ of a task that is over 1 MB


def sequential_reads(work: ReadPlan) -> list[ReadPlan]:
    return work.reads(at_least=2 * SHUFFLE_WINDOW)


def read_work(
    work: ReadPlan, config: LoaderConfig, read: Callable[[ReadPlan], Iterable[pa.Table]], streaming: bool
) -> ray.data.Dataset:
    """`streaming` tasks deliver many blocks each, and so hold their CPUs while the consumer pauses."""
    options: dict[str, Any] = {}
    if config.source.is_sequential:
        # Such a reader streams for a long time. If it held a CPU, it could starve the decoders that it waits for.
        options = {
            "num_cpus": 0,
            "memory": TOKEN_MEMORY,
            "compute": ray.data.TaskPoolStrategy(size=config.sequential_readers),
        }
        reads = sequential_reads(work)
    else:
        # Ray Data hands out tasks only ten times a second, and a block takes about that long.
        reads = work.reads(ROWS_PER_TASK, config.cpus) if streaming else work.reads()
    dataset: ray.data.Dataset = ray.data.read_datasource(_Reads(reads, read), override_num_blocks=len(reads), **options)
    return dataset
