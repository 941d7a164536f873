import dataclasses

import pytest

from nighttrain.cluster.gpus import record_gpus
from nighttrain.record import P2P_CLOCK, RAN_WITH
from tests.cluster.test_gpus import H100
from tests.support.records import a_record, judged, store

PATH = "NCCL path across nodes"


def night(number, path="EFA", slowdown=1, **changes):
    record = a_record(number, stages=["sendrecv"], times={"sendrecv.latency_us*": slowdown})
    record.stages[0].details[RAN_WITH] = {PATH: path}
    gpus = [dataclasses.replace(H100, uuid="GPU-0"), H100]
    record_gpus(record.stages[0], [("a", gpus[0]), ("b", dataclasses.replace(gpus[1], **changes))], "H100")
    return record


def causes(storage, tonight):
    return {str(one) for alert in judged(tonight, storage).verdict.news for one in alert.differences}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"driver": "590.1"}, "driver 580.65 → 580.65, 590.1"),
        ({"cuda": "13.3"}, "CUDA 13.2 → 13.2, 13.3"),
        ({"nccl": "2.30.1"}, "NCCL 2.29.3 → 2.29.3, 2.30.1"),
        ({"uuid": "GPU-new"}, "GPU UUIDs GPU-a → GPU-new"),
        ({"path": "sockets"}, f"{PATH} EFA → sockets"),
    ],
)
def test_what_changed_on_any_gpu_is_an_alerts_cause(storage, change, cause):
    for number in range(7):
        store(night(number), storage)
    assert causes(storage, night(7, slowdown=5, **change)) == {cause}


def test_gpus_that_are_new_every_night_are_no_cause(storage):
    for number in range(7):
        store(night(number, uuid=f"GPU-{number + 1}"), storage)
    assert causes(storage, night(7, "sockets", slowdown=5, uuid="GPU-8")) == {f"{PATH} EFA → sockets"}


def test_figures_by_the_gpus_clock_are_not_compared_with_the_hosts(storage):
    for number in range(7):
        store(night(number), storage)
    tonight = night(7, slowdown=0.2)
    tonight.stages[0].details[RAN_WITH][P2P_CLOCK] = "CUDA events"
    for metric in tonight.stages[0].metrics:
        metric.labels = metric.labels | {"clock": "gpu"}
    assert judged(tonight, storage).verdict.news == []
