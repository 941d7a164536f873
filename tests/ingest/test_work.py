import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from nighttrain.ingest import shuffle
from nighttrain.ingest.shuffle import SHUFFLE_WINDOW
from nighttrain.ingest.work import Schedule, cycle
from tests.support.data import index_of


def dealt(work, trainers):
    """What each rank trains on, when blocks are dealt in rotation."""
    batches = {}
    for number, rows in enumerate(work.blocks()):
        for row in rows.to_pylist():
            batches.setdefault((row["step"], number % trainers), []).append((row["epoch"], row["id"]))
    return batches


@pytest.mark.parametrize("seed", range(40))
def test_all_ranks_take_every_step_and_a_resumed_run_gets_the_same_batches(seed):
    draw = random.Random(seed)
    trainers, batch_size = draw.randint(1, 5), draw.choice([1, 2, 7, 32, 200])
    rows = draw.choice([2 * trainers, draw.randint(2 * trainers, 40), draw.randint(100, 700)])
    schedule = Schedule(index_of(rows, draw.choice([None, 50])), trainers, batch_size, seed)
    steps = 3 * schedule.steps_per_epoch

    whole = dealt(schedule.work(0, steps), trainers)
    assert set(whole) == set(itertools.product(range(1, steps + 1), range(trainers)))
    assert sorted(itertools.chain(*whole.values())) == list(itertools.product(range(3), range(rows)))
    assert min(2, batch_size) <= min(map(len, whole.values()))
    assert max(map(len, whole.values())) <= batch_size + (batch_size <= 2)  # the rows left over

    done = draw.randrange(steps)
    assert dealt(schedule.work(done, steps), trainers) == {key: ids for key, ids in whole.items() if key[0] > done}


@pytest.mark.parametrize("group_rows", [None, 7, 1000])
def test_a_smaller_set_is_cycled_and_read_tasks_cover_it_once(group_rows):
    work = cycle(index_of(100, group_rows), rows=250, block_rows=16)
    assert Counter(work.rows["epoch"].to_pylist()) == {0: 100, 1: 100, 2: 50}
    blocks = [rows for read in work.reads(64, slots=2) for rows in read.blocks()]
    assert max(map(len, blocks)) == 16
    assert [row for rows in blocks for row in rows["id"].to_pylist()] == work.rows["id"].to_pylist()


def test_each_epoch_has_its_own_order():
    first, again, second = (Schedule(index_of(100), 1, 100, 0).work(done, done + 1).rows["id"] for done in (0, 0, 1))
    assert first == again != second


def test_one_huge_row_group_is_one_read_that_only_moves_forward():
    work = cycle(index_of(10_000, group_rows=10_000), rows=10_000, block_rows=128)
    assert len(work.reads()) == 1
    assert 0 < np.abs(work.rows["id"].to_numpy() - np.arange(10_000)).max() < SHUFFLE_WINDOW


def parquet_index(labels, group_rows, file_for_each_class=False):
    files = labels if file_for_each_class else np.zeros_like(labels)
    groups, offsets = np.divmod(np.arange(len(labels)) - np.searchsorted(files, files), group_rows)
    paths = [f"{file}.parquet" for file in files]
    return pa.table({"path": paths, "label": labels, "row_group": groups, "offset": offsets})


def distance_from_even(labels, classes, rows):
    """The mean share of a run of `rows` rows that would have to change for it to have all classes equally."""
    runs = labels[: len(labels) // rows * rows].reshape(-1, rows)
    return np.mean([np.abs(np.bincount(run, minlength=classes) / rows - 1 / classes).sum() / 2 for run in runs])


@pytest.mark.parametrize(("classes", "class_rows"), [(6, 1100), (2, 600), (10, 10_000), (500, 200)])
@pytest.mark.parametrize(("group_rows", "files"), [(10**6, False), (1000, False), (100, False), (10**6, True)])
def test_parquet_sorted_by_class_gives_batches_as_mixed_as_a_random_order(classes, class_rows, group_rows, files):
    labels = np.repeat(np.arange(classes), class_rows)
    schedule = Schedule(parquet_index(labels, group_rows, files), trainers=2, batch_size=32, seed=0)
    rows = schedule.work(0, schedule.steps_per_epoch).rows
    assert np.array_equal(np.sort(rows["id"]), np.arange(len(labels)))
    at_random = np.random.default_rng(0).permutation(labels)
    for run in (32, 512):
        ours = distance_from_even(rows["label"].to_numpy(), classes, run)
        assert ours < distance_from_even(at_random, classes, run) + 0.04


def test_sorted_parquet_resumes_with_the_same_rows_and_reads_small_row_groups_about_once(monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_ROWS", 2000)
    schedule = Schedule(parquet_index(np.repeat(np.arange(6), 1100), 100), trainers=3, batch_size=20, seed=1)
    steps = schedule.steps_per_epoch
    whole = dealt(schedule.work(0, 2 * steps), 3)
    assert dealt(schedule.work(37, 2 * steps), 3) == {key: ids for key, ids in whole.items() if key[0] > 37}
    assert [row for _, row in whole[1, 0]] != [row for _, row in whole[steps + 1, 0]]
    reads = schedule.work(0, steps).reads()
    assert len(reads) == 4
    assert sum(len(read.rows["row_group"].unique()) for read in reads) <= 66 + 3


@pytest.mark.parametrize("classes", [1, 2, 1000])
def test_parquet_in_random_order_is_still_streamed(classes):
    index = parquet_index(np.random.default_rng(0).integers(classes, size=20_000), group_rows=20_000)
    schedule = Schedule(index, trainers=2, batch_size=32, seed=0)
    ids = schedule.work(0, 5 * schedule.steps_per_epoch).rows["id"].to_numpy().reshape(5, -1)
    assert np.abs(ids - np.arange(20_000)).max() < SHUFFLE_WINDOW
