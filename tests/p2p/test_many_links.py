import pyarrow.parquet as pq

from benchmarks.large_cluster import SETTINGS, night, simulated_links, simulated_ranks, simulated_stage
from nighttrain.p2p.plan import make_plan
from nighttrain.results.report.links import link_matrices
from nighttrain.results.report.page import render_report
from nighttrain.storage import Location
from tests.p2p import ranks
from tests.support.records import a_history, judged, store


def test_ten_real_links_are_kept_by_class():
    result = ranks.run("sendrecv", "aabbc", pairs="all", transports="gloo", sizes=8, directions="one-way")
    classes = [f"{which} {where} nodes" for where in ("within", "across") for which in ("median", "slowest")]
    assert [one.labels["link"] for one in result.metrics if one.name == "sendrecv.latency_us"] == classes
    assert (result.checks[0].detail, "10 links" in result.summary) == ("120 payloads compared", True)


def test_among_thousands_of_links_the_bad_one_is_alerted_shown_and_in_the_table(tmp_path):
    plan, storage = make_plan(simulated_ranks(64), SETTINGS), Location(uri=str(tmp_path))
    a_history(storage, 6, stages=["sendrecv"])  # of single links, whose series have not vanished
    sound, bad = (simulated_stage(plan, "sendrecv", has_bad_link) for has_bad_link in (False, True))
    assert (plan.link_count, sound.notes) == (2016, [])
    assert "findings" not in sound.details
    assert bad.details["findings"] == [f"Link train-1/3:train-3/2 is slow over {one}" for one in ("gloo", "nccl")]
    first = night(6, [sound])
    assert judged(first, storage).verdict.alerts == []
    for number in range(7, 15):
        store(night(number, [sound]), storage)
    verdict = judged(record := night(15, [bad]), storage).verdict
    assert {"link=slowest across nodes" in alert.series for alert in verdict.alerts} == {True}
    assert "Link train-1/3:train-3/2 is slow over nccl" in render_report(record, storage)
    rows = link_matrices(record)[0].rows
    slow = [rank for rank, cells in rows.items() if any(cell and cell.shade == "slow" for cell in cells)]
    assert (len(rows), slow) == (16, ["train-1/3", "train-3/2"])

    with (tmp_path / "links.parquet").open("wb") as file:
        simulated_links(plan, "sendrecv", has_bad_link=True).write_table(file)
    table = pq.read_table(tmp_path / "links.parquet", filters=[("amount", "=", 8), ("mode", "=", "one-way")])
    slowest = max(table.to_pylist(), key=lambda row: row["latency_us"])
    assert (len(table), slowest["first"], slowest["second"]) == (2 * 2016 + 2 * 8 * 28, "train-1/3", "train-3/2")
