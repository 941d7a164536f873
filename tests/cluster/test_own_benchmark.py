import pytest

from nighttrain.cluster.jobs import own_benchmark
from nighttrain.errors import UserCodeError
from nighttrain.record import Metric


def returning(monkeypatch, *labels):
    metrics = [Metric(name="tflops", value=n, unit="", better="higher", labels=its) for n, its in enumerate(labels)]
    monkeypatch.setattr(own_benchmark, "load_function", lambda name: lambda context: metrics)
    return own_benchmark.run(None, "matmul", "theirs:matmul")


@pytest.mark.parametrize("labels", [({}, {}), ({"gpu": 0, "size": 8}, {"size": "8", "gpu": 0})])
def test_one_series_cannot_be_returned_twice(monkeypatch, labels):
    with pytest.raises(UserCodeError, match=r"theirs:matmul returned tflops.* more than once"):
        returning(monkeypatch, *labels)


def test_labels_tell_values_apart(monkeypatch):
    assert [metric.value for metric in returning(monkeypatch, {"gpu": 0}, {"gpu": 1}).metrics] == [0, 1]
