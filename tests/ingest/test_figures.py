import numpy as np
import pytest

from nighttrain.ingest import figures
from nighttrain.ingest.block import ROW
from nighttrain.ingest.bottleneck import find_bottleneck
from nighttrain.ingest.ledger import Ledger
from nighttrain.ingest.scaling import Interval, judge_nodes
from nighttrain.ingest.trace import STEP, Trace, in_lockstep
from tests.support.data import layout_of


def trace(wait_s, step_s, first_wait_s=1.0, read_s=0.0, decode_s=0.0):
    """Ten steps of 32 rows."""
    waits = np.array([first_wait_s, *[wait_s] * 9])
    ends = np.cumsum(waits + step_s)
    steps = np.array([(32, end, wait, wait, step_s) for end, wait in zip(ends, waits, strict=True)], STEP)
    return Trace(0, ends[-1], steps, Ledger([np.zeros(320, ROW)], read_s=read_s, decode_s=decode_s))


def test_ours_counts_the_slowest_rank_and_the_first_batch_and_upstreams_does_not():
    ranks = [trace(0.1, 0.1), trace(0.3, 0.1)]
    assert figures.rows_per_s(ranks) == pytest.approx(640 / 4.7)
    assert figures.upstream_rows_per_s(ranks, 32) == pytest.approx(640 / 1.9)
    assert figures.utilization(ranks) == pytest.approx(1.8 / 5.4)
    assert [rank["p50_ms"] for rank in figures.waits_by_rank([ranks])] == pytest.approx([100, 300])


@pytest.mark.parametrize(
    ("ranks", "readers", "cause"),
    [
        ([trace(1, 0, read_s=8, decode_s=1)] * 2, None, "reading"),
        ([trace(1, 0, read_s=1, decode_s=8)] * 2, None, "decoding"),
        ([trace(1, 0, read_s=1, decode_s=1)] * 2, None, "transfer"),
        ([trace(1, 0, read_s=4.5, decode_s=5)] * 2, 1, "reading"),
        ([trace(0.01, 1), trace(0.9, 0.1)], None, "trainer"),
    ],
)
def test_the_bottleneck_is_what_is_always_busy(ranks, readers, cause):
    assert find_bottleneck([ranks], slots=2, readers=readers).cause == cause


def test_waiting_in_the_all_reduce_for_a_starved_rank_is_not_compute():
    ranks = [*[trace(0, 1, decode_s=1)] * 15, trace(0.5, 0.5, decode_s=1)]
    assert (figures.utilization(ranks) > 0.9, find_bottleneck([ranks], slots=2).cause) == (True, "trainer")
    felt = in_lockstep(ranks)
    assert (figures.utilization(felt), find_bottleneck([felt], slots=2).cause) == (pytest.approx(0.5), "decoding")


def intervals(*spans):
    seconds = [span for span in spans for _ in range(20)]
    return [Interval(at + 1, 1, nodes, rows, True) for at, (nodes, rows) in enumerate(seconds)]


@pytest.mark.parametrize(("rows", "verdict"), [(1050, "did not help"), (1150, "helped")])
def test_added_nodes_are_costed_and_judged(rows, verdict):
    spans = intervals((0, 1000), (1, 1000), (2, 1000), (2, rows))  # Ray Data takes 20 s to use a new node
    found = judge_nodes(spans, 0, layout_of("autoscaling"), starved=True)
    metrics = {metric.name.removeprefix("cluster."): metric.value for metric in found.metrics}
    assert (metrics["first_data_node_s"], metrics["last_data_node_s"]) == (21, 41)
    assert (metrics["data_node_seconds"], metrics["fixed_data_node_seconds"]) == (100, 160)
    assert verdict in found.notes[-1]


@pytest.mark.parametrize("starved", [True, False])
def test_no_node_coming_is_a_failure_only_if_one_was_needed(starved):
    found = judge_nodes(intervals(*[(0, 100)] * 3), 0, layout_of("autoscaling"), starved)
    assert [check.passed for check in found.checks] == [False] * starved
