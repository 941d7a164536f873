"""Both benchmarks, end to end in real processes."""

import pytest

from nighttrain.errors import InfrastructureError, InputError, UserCodeError
from tests.p2p.faulty import DELAY_S, SLOW_LINK_S
from tests.p2p.ranks import run, run_ranks

FAULTY = "tests.p2p.faulty"
ONE_POINT_ON_ALL_PAIRS = {"pairs": "all", "warmup": 0, "slow_factor": 5}
ONE_POINT_ON_ALL_PAIRS |= {"sizes": 8, "directions": "two-way", "iterations": 3}
ONE_POINT_ON_ALL_PAIRS |= {"channels": 1, "patterns": "exchange", "signal_count": 5}


def labels_of(result, name):
    return sorted(tuple(metric.labels.values()) for metric in result.metrics if metric.name == name)


@pytest.fixture(scope="module")
def sendrecv():
    return run("sendrecv", "aab")


def test_sendrecv_measures_a_pair_within_a_node_and_a_pair_across(sendrecv):
    assert sendrecv.status == "completed"
    assert [check.name for check in sendrecv.checks] == ["payloads intact over gloo", "payloads intact over shm"]
    assert list(sendrecv.metrics[0].labels) == ["transport", "bytes", "direction", "link"]
    expected = sorted(
        (transport, size, direction, link)
        for transport, link in [("gloo", "a/0:a/1"), ("shm", "a/0:a/1"), ("gloo", "a/0:b/0")]
        for size in (4, 70_001)
        for direction in ("one-way", "two-way")
    )
    for name in ("sendrecv.latency_us", "sendrecv.latency_p99_us", "sendrecv.bandwidth_gb_s"):
        assert labels_of(sendrecv, name) == expected
    assert any("Left out nccl and cuda" in note for note in sendrecv.notes)


@pytest.mark.parametrize(("direction", "streams"), [("one-way", 1), ("two-way", 2)])
def test_bandwidth_is_bytes_over_latency(sendrecv, direction, streams):
    point = {"transport": "shm", "bytes": 70_001, "direction": direction}
    seconds = sendrecv.metric("sendrecv.latency_us", **point).value / 1e6
    bandwidth = sendrecv.metric("sendrecv.bandwidth_gb_s", **point).value
    assert bandwidth == pytest.approx(streams * 70_001 / seconds / 1e9, rel=1e-3)


def test_the_table_compares_with_the_baseline(sendrecv):
    table = sendrecv.tables[0]
    gloo, shm = (dict(zip(table.columns, row, strict=True)) for row in table.rows[:2])
    gloo_us, shm_us = (sendrecv.metric("sendrecv.latency_us", transport=name).value for name in ("gloo", "shm"))
    assert gloo["speed-up"] == "baseline"
    assert float(shm["speed-up"].rstrip("×")) == pytest.approx(gloo_us / shm_us, rel=0.01)
    assert float(shm["saved (µs)"]) == pytest.approx(gloo_us - shm_us, abs=0.01 * max(gloo_us, shm_us))


def test_signal_measures_both_patterns_on_1_to_32_channels():
    result = run("signal", channels=[1, 32])
    assert result.status == "completed"
    assert list(result.metrics[0].labels) == ["transport", "pattern", "channels", "link"]
    assert labels_of(result, "signal.latency_us") == [
        (transport, pattern, channels, "a/0:a/1")
        for transport in ("gloo", "shm")
        for pattern in ("exchange", "ping-pong")
        for channels in (1, 32)
    ]


def test_a_dropped_repeated_or_reordered_byte_fails_that_transports_check():
    faulty = [f"{FAULTY}:{name}" for name in ("DropsAByte", "RepeatsAByte", "ReordersBytes", "RepeatsAMessage")]
    result = run("sendrecv", transports=["shm", *faulty])
    assert (result.status, result.failure.kind) == ("failed", "check")
    assert [check.passed for check in result.checks] == [True, False, False, False, False]
    assert all("4 of 4 measurements were wrong" in check.detail for check in result.checks[1:4])
    assert "one-way, 4 B: at a/1, byte 0 of message 2 " in result.checks[4].detail
    assert not any(metric.labels["transport"] in faulty[:3] for metric in result.metrics)


def test_a_repeated_signal_fails_the_check():
    result = run("signal", transports=f"{FAULTY}:AddsTwice")
    assert (result.status, result.failure.kind) == ("failed", "check")


def test_the_clock_runs_until_the_receiver_has_the_data():
    result = run("sendrecv", transports=f"{FAULTY}:DelaysReceives", sizes=8)
    assert result.metric("sendrecv.latency_us", direction="one-way").value >= DELAY_S * 1e6 / 2
    assert result.metric("sendrecv.latency_us", direction="two-way").value >= DELAY_S * 1e6


def test_a_size_is_measured_the_same_way_alone_as_in_a_sweep():
    def iterations(sizes):
        result = run("sendrecv", transports="shm", sizes=sizes, iterations=40, bytes_per_size="1M")
        return {row[0]: row[2] for row in result.tables[0].rows}

    assert iterations("64k") == {"64 KiB": "16"}
    assert iterations("8,64k,1M") == {"8 B": "40", "64 KiB": "16", "1 MiB": "5"}


@pytest.mark.parametrize("benchmark", ["sendrecv", "signal"])
def test_a_delayed_pair_is_named_and_stands_out_in_the_matrix(benchmark):
    result = run(benchmark, "abcd", transports=f"{FAULTY}:DelaysOnePair", **ONE_POINT_ON_ALL_PAIRS)
    assert result.status == "completed"
    assert any(note.startswith("Link b/0:c/0 is slow") for note in result.notes)
    matrix = next(table for table in result.tables if table.is_link_matrix)
    assert matrix.columns == ["rank", "a/0", "b/0", "c/0", "d/0"]
    assert sum(cell != "-" for row in matrix.rows for cell in row[1:]) == 12
    assert float(matrix.rows[1][3]) == float(matrix.rows[2][2]) >= SLOW_LINK_S * 1e6


def test_a_delayed_node_is_named():
    result = run("sendrecv", "abcd", transports=f"{FAULTY}:DelaysOneRank", **ONE_POINT_ON_ALL_PAIRS)
    assert any(note.startswith("Node c is slow") for note in result.notes)


def test_an_idle_rank_sleeps():
    *_, idle = run_ranks("sendrecv", "aab", transports=f"{FAULTY}:DelaysReceives", sizes=8, iterations=15)
    assert idle["cpu_s"] < idle["wall_s"] / 3


def test_a_dead_peer_is_an_infrastructure_failure_on_every_rank():
    first, dead, idle = run_ranks("sendrecv", "aab", transports=f"{FAULTY}:Dies", timeout_s=3600)
    assert dead == "died"
    for error in (first, idle):
        assert isinstance(error, InfrastructureError)
        assert str(error).endswith("on a/0:a/1: rank 1 is gone")


def test_a_frozen_peer_is_an_infrastructure_failure_by_the_deadline():
    [error] = run_ranks("sendrecv", transports=f"{FAULTY}:Freezes", timeout_s=1, only=[0])
    assert isinstance(error, InfrastructureError)
    assert "rank 1" in str(error)


def test_every_rank_reports_the_bug_in_a_users_transport_and_not_its_effects():
    for error in run_ranks("sendrecv", "aab", transports=f"{FAULTY}:HasABug"):
        assert isinstance(error, UserCodeError)
        assert "KeyError: 'oops'" in str(error)


@pytest.mark.parametrize("transport", ["nccl", "cuda", "no_such_module:factory", f"{FAULTY}:DELAY_S"])
def test_a_transport_that_cannot_run_is_bad_input(transport):
    for error in run_ranks("signal", transports=["gloo", transport]):
        assert isinstance(error, InputError)
        assert transport in str(error)


def test_without_a_compiler_the_default_is_gloo_and_a_note():
    result = run("signal", environment={"CC": "no-such-compiler"}, channels=1)
    assert {metric.labels["transport"] for metric in result.metrics} == {"gloo"}
    assert any(note.startswith("Left out shm") and "no-such-compiler" in note for note in result.notes)


@pytest.mark.slow
def test_a_gibibyte_arrives():
    assert run("sendrecv", sizes="1GiB", iterations=1, warmup=0).status == "completed"
