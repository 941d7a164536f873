import resource
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nighttrain.errors import InfrastructureError
from nighttrain.ingest.sources import Source, reorder

ROWS, IMAGE_BYTES = 2000, 10_000


def image(row):
    return int(row).to_bytes(4) * (IMAGE_BYTES // 4)


@pytest.fixture(params=[100, ROWS])
def shuffled(request, tmp_path, monkeypatch):
    """Rows of 20 MB in a random order, for a reader that may hold 1 MB."""
    monkeypatch.setattr(reorder, "_HELD_BYTES", 1 << 20)
    file = tmp_path / "data.parquet"
    pq.write_table(pa.table({"image": [image(row) for row in range(ROWS)]}), file, row_group_size=request.param)
    ids = np.random.default_rng(0).permutation(ROWS)
    groups, offsets = np.divmod(ids, request.param)
    return pa.table({"id": ids, "path": [str(file)] * ROWS, "row_group": groups, "offset": offsets})


def test_any_order_is_read_exactly_in_bounded_memory(shuffled):
    rows = pa.concat_tables([shuffled, shuffled])
    tracemalloc.start()
    try:
        for row, data in zip(rows["id"].to_numpy(), Source("/", image_column="image").read(rows), strict=True):
            assert data == image(row)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < ROWS * IMAGE_BYTES / 4


def test_a_disk_without_room_is_named_and_no_row_is_blamed(shuffled):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(InfrastructureError, match="to shuffle them: File too large"):
            list(Source("/", image_column="image").read(shuffled))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
