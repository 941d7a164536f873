import dataclasses
import re

import numpy as np
import pytest
import torch

from nighttrain.ingest.batches import batches
from nighttrain.ingest.block import Skipped, decode_block, rows_of
from nighttrain.ingest.decode import Transform
from nighttrain.ingest.ledger import Ledger, check_every_row_once
from nighttrain.ingest.sources import DataSettings, Unreadable, scan
from nighttrain.ingest.trace import trace_pass
from nighttrain.ingest.work import Schedule, cycle
from nighttrain.record import StageResult
from nighttrain.storage import Location
from tests.support.data import write_folders

CPU = torch.device("cpu")


@pytest.fixture
def catalog(tmp_path):
    return scan(DataSettings(path=write_folders(Location(uri=str(tmp_path)), train=12).uri))


def load(catalog, work):
    images = (np.empty((len(rows), 16, 16, 3), np.uint8) for rows in work.blocks())
    source, begin = catalog.source, Transform(16).begin
    return [decode_block(rows, source.read(rows), next(images), begin, source, 0) for rows in work.blocks()]


@pytest.mark.parametrize(
    ("delivered", "fault"),
    [
        ([0, 1, 2, 3], None),
        ([0, 1, 3], "1 missing"),
        ([0, 1, 2, 3, 3], "1 repeated"),
        ([0, 1, 1, 3], "1 missing.*1 repeated"),
    ],
)
def test_a_dropped_or_repeated_row_fails_the_stage(catalog, delivered, fault):
    work = cycle(catalog.splits["train"], rows=30, block_rows=4)
    blocks = load(catalog, work)
    blocks[3] = dataclasses.replace(blocks[3], rows=blocks[3].rows[delivered], images=blocks[3].images[delivered])
    check = check_every_row_once(trace_pass(blocks, CPU, 3, lambda batch: None).ledger, rows_of(work.rows))
    result = StageResult(name="ingest", checks=[check])
    assert result.status == ("failed" if fault else "completed")
    assert re.search(fault or "30 rows", check.detail)


def test_a_row_is_cropped_afresh_each_epoch_and_alike_each_run(catalog):
    work = cycle(catalog.splits["train"], rows=24, block_rows=12)
    first, second = (block.images[np.argsort(block.rows["id"])] for block in load(catalog, work))
    assert not any(np.array_equal(*pair) for pair in zip(first, second, strict=True))
    assert np.array_equal(load(catalog, work)[0].images, load(catalog, work)[0].images)


def test_a_step_with_no_readable_row_is_still_a_step(catalog):
    work = Schedule(catalog.splits["train"], trainers=1, batch_size=4, seed=0).work(0, 3)
    for path in work.rows["path"].to_pylist()[3:8]:
        Location(uri=path).write_bytes(b"not a picture")
    [block] = load(catalog, work)
    assert [len(batch.images) for batch in batches([block], CPU)] == [3, 0, 4]
    assert len(block.skipped) == 5


@pytest.mark.parametrize(("bad", "share", "passed"), [(0, 0, True), (1, 0.01, True), (2, 0.01, False), (100, 1, False)])
def test_unreadable_files_pass_up_to_the_stated_share(bad, share, passed):
    ledger = Ledger(skipped=[Skipped(row, 0, 0, f"{row}.jpg", "truncated") for row in range(bad)])
    assert ledger.check_readable(100, share).passed == passed


def test_many_rows_that_name_one_missing_file_all_count():
    ledger = Ledger(skipped=[Skipped(row, epoch, 0, "NA", "missing") for row in range(30) for epoch in range(2)])
    check = ledger.check_readable(100, 0.01)
    assert (check.passed, check.detail.startswith("30 of 100")) == (False, True)


def test_rows_keep_their_own_pixels_around_files_that_fail_at_either_step(catalog):
    work = cycle(catalog.splits["train"], rows=36, block_rows=36)
    [whole], files = load(catalog, work), list(catalog.source.read(work.rows))
    files[0], files[17], files[18] = files[0][:-200], Unreadable("gone"), b"not a picture"
    block = decode_block(work.rows, files, np.empty_like(whole.images), Transform(16).begin, catalog.source, 0)
    assert [row.id for row in block.skipped] == whole.rows["id"][[0, 17, 18]].tolist()
    assert np.array_equal(block.images, np.delete(whole.images, [0, 17, 18], axis=0))
    assert np.array_equal(block.rows, np.delete(whole.rows, [0, 17, 18]))


@pytest.mark.filterwarnings("error")
def test_read_only_floats_become_a_batch_without_a_copy_or_a_warning(catalog):
    [block] = load(catalog, cycle(catalog.splits["train"], rows=4, block_rows=4))
    block.images = np.ones((4, 3, 16, 16), np.float32)
    block.images.flags.writeable = False
    [batch] = batches([block], CPU, 4)
    assert (batch.images.data_ptr(), batch.images.shape) == (block.images.ctypes.data, (4, 3, 16, 16))
