import itertools
import random
from collections import Counter

import numpy as np
import pytest

from nighttrain.ingest.work import SHUFFLE_WINDOW, Schedule, cycle, epoch_order
from tests.support.data import index_of


def dealt(work, trainers):
    """What each rank trains on, when parcels are dealt in rotation."""
    batches = {}
    for number, rows in enumerate(work.parcels()):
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
    work = cycle(index_of(100, group_rows), rows=250, parcel_rows=16)
    assert Counter(work.rows["epoch"].to_pylist()) == {0: 100, 1: 100, 2: 50}
    parcels = [rows for read in work.reads(64, slots=2) for rows in read.parcels()]
    assert max(map(len, parcels)) == 16
    assert [row for rows in parcels for row in rows["id"].to_pylist()] == work.rows["id"].to_pylist()


def test_each_epoch_has_its_own_order():
    first, again, second = (epoch_order(index_of(100), 0, epoch)[0].tolist() for epoch in (0, 0, 1))
    assert first == again != second


def test_one_huge_row_group_is_one_read_that_only_moves_forward():
    work = cycle(index_of(10_000, group_rows=10_000), rows=10_000, parcel_rows=128)
    assert len(work.reads()) == 1
    assert 0 < np.abs(work.rows["id"].to_numpy() - np.arange(10_000)).max() < SHUFFLE_WINDOW
