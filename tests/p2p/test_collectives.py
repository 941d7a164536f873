import math
import os
import time

import pytest

from nighttrain.p2p.collectives.operations import OPERATIONS
from nighttrain.p2p.collectives.search import slow_nodes
from nighttrain.p2p.settings import P2PSettings
from tests.p2p import ranks


def test_each_operation_counts_its_bytes_as_nccl_tests_does():
    result = ranks.run("collectives", "aab", sizes=[4, 70_001])
    assert (result.status, result.notes) == ("completed", []), result
    factors = {"all_reduce": 4 / 3, "broadcast": 1} | dict.fromkeys(
        ["all_gather", "reduce_scatter", "all_to_all"], 2 / 3
    )
    for operation, factor in factors.items():
        sizes = [4, 70_000] if operation in ("all_reduce", "broadcast") else [12, 69_996]
        labels = {"operation": operation, "transport": "gloo", "scope": "cluster"}
        assert sorted({one.labels["bytes"] for one in result.metrics if labels.items() <= one.labels.items()}) == sizes
        latency = result.metric("collectives.latency_us", bytes=sizes[1], **labels).value
        bus = result.metric("collectives.bus_bandwidth_gb_s", bytes=sizes[1], **labels).value
        assert bus == pytest.approx(sizes[1] / latency / 1000 * factor, rel=1e-3)
    assert [table.title for table in result.tables] == ["gloo within a node, 2 ranks", "gloo across 2 nodes, 3 ranks"]


def rank_with_a_fault(fault, port, rank):
    def faulty(real):
        def call(output, given):
            before = output.clone()
            real(output, given)
            if rank == 1 and fault == "stale":
                output.copy_(before)
            elif rank == 1 and fault == "moved":
                output.copy_(output.roll(len(output) // 2))
            elif rank == 1 and fault == "dead":
                os._exit(1)
            elif rank == 1:
                time.sleep(0.02)

        return call

    for name, operation in OPERATIONS.items():
        OPERATIONS[name] = operation._replace(call=faulty(operation.call))
    settings = P2PSettings(sizes=4096, iterations=3, warmup=1, timeout_s=20)
    return ranks._rank("collectives", settings, port, rank, "aa", False, {})


def with_fault(fault):
    store = ranks.host_store("127.0.0.1", ranks.TIMEOUT_S)
    return ranks.outcomes(rank_with_a_fault, [(fault, store.port, rank) for rank in range(2)])[0]


@pytest.mark.parametrize("fault", ["stale", "moved"])
def test_a_wrong_result_on_any_rank_fails_every_operation(fault):
    result = with_fault(fault)
    assert (result.status, result.metrics) == ("failed", [])
    assert "at a/1, element" in result.failure.message
    assert "5 of 5 measurements were wrong" in result.failure.message


def test_the_latency_is_the_slowest_ranks():
    assert with_fault("late").metric("collectives.latency_us", operation="broadcast").value >= 20_000


def test_a_dead_rank_is_an_infrastructure_failure():
    assert with_fault("dead").kind == "infrastructure"


def search(size, is_slow):
    nodes, rounds = [f"n{number}" for number in range(size)], []

    def test(groups):
        rounds.append(groups)
        members = [node for group in groups for node in group]
        assert len(members) == len(set(members))
        return [
            (8 if is_slow(set(group), len(rounds)) else 1) * (1 + place % 3 / 4) for place, group in enumerate(groups)
        ]

    found = list(slow_nodes(nodes, test([nodes])[0], test, factor=3))
    assert len(rounds) <= 7 + math.log2(size)
    return found


@pytest.mark.parametrize("size", [3, 4, 5, 128, 1001])
def test_any_one_slow_node_is_named_and_equal_nodes_raise_nothing(size):
    assert search(size, lambda group, _: False) == []
    for bad in {"n0", "n1", f"n{size - 1}"}:
        assert search(size, lambda group, _, bad=bad: bad in group) == [f"Node {bad}"]


@pytest.mark.parametrize(
    ("is_slow", "named"),
    [
        (lambda group, _: group & {"n4", "n6"}, ["Node n4", "Node n6"]),
        (lambda group, _: group >= {"n4", "n5"}, ["The link between n4 and n5"]),
        (lambda group, _: group >= {"n16", "n19"}, ["The group of 4 nodes from n16 to n19"]),
        (lambda group, round: "n4" in group and round == 2, []),
    ],
)
def test_what_else_is_named(is_slow, named):
    assert search(64, is_slow) == named
