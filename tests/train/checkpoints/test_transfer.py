import hashlib
import itertools
import time
from functools import partial
from unittest import mock

import pytest
import torch

from nighttrain.errors import InfrastructureError
from nighttrain.progress import FILE_VARIABLE, Ticker, parse_events
from nighttrain.storage import Location
from nighttrain.train.checkpoints import multipart
from nighttrain.train.checkpoints.transfer import read_file, write_file
from tests.support.fault_proxy import EXPIRED, INTERNAL_ERROR, RESET, SLOW_DOWN, is_part

THREE_PARTS = partial(torch.save, torch.arange(5_000_000, dtype=torch.int32))


def assert_whole(file, entry):
    assert (len(content := file.read_bytes()), hashlib.sha256(content).hexdigest()) == (entry.bytes, entry.sha256)
    assert read_file(file) == entry


def test_the_entry_describes_what_is_stored(place):
    assert_whole(place / "state.pt", write_file(place / "state.pt", THREE_PARTS))


@pytest.mark.parametrize("fault", [SLOW_DOWN, RESET])
def test_an_upload_outlives_passing_faults(bucket, proxy, fault):
    parts = itertools.count()
    proxy.fault = lambda request: fault if is_part(request) and 1 <= next(parts) <= 3 else None
    assert_whole(bucket / "state.pt", write_file(proxy.before(bucket / "state.pt"), THREE_PARTS))
    assert next(parts) > 3


@pytest.mark.slow
def test_an_upload_outlives_a_five_second_outage(bucket, proxy):
    until = time.monotonic() + 5
    proxy.fault = lambda request: RESET if time.monotonic() < until else None
    assert_whole(bucket / "state.pt", write_file(proxy.before(bucket / "state.pt"), THREE_PARTS))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda request: INTERNAL_ERROR if "partNumber=2" in request.path else None, "InternalError"),
        (lambda request: EXPIRED, "ExpiredToken"),
    ],
)
def test_a_lasting_fault_names_the_object_and_the_cause(bucket, proxy, monkeypatch, fault, cause):
    monkeypatch.setattr("nighttrain.storage.RETRY_PAUSES_S", (0,))
    proxy.fault = fault
    with pytest.raises(InfrastructureError, match=f"could not write {bucket}/state.pt: .*({cause})"):
        write_file(proxy.before(bucket / "state.pt"), THREE_PARTS)


def test_parts_grow_so_that_s3s_largest_object_fits(bucket, proxy, monkeypatch):
    assert sum(map(multipart.part_bytes, range(10_000))) > 5 << 40
    assert multipart.part_bytes(9_999) <= 5 << 30
    monkeypatch.setattr(multipart, "FIRST_PART_BYTES", 5 << 20)
    monkeypatch.setattr(multipart, "PARTS_OF_EACH_SIZE", 1)
    sizes = {}
    proxy.fault = lambda request: sizes.update(
        {request.path: request.headers["Content-Length"]} if is_part(request) else {}
    )
    assert_whole(bucket / "state.pt", write_file(proxy.before(bucket / "state.pt"), THREE_PARTS))
    assert (len(sizes), max(map(int, sizes.values()))) == (3, 10 << 20)


def test_a_writer_that_fails_leaves_neither_an_object_nor_its_parts(bucket, s3_client):
    def fail(file):
        file.write(bytes(9 << 20))
        raise ValueError("half way")

    with pytest.raises(ValueError, match="half way"):
        write_file(bucket / "state.pt", fail)
    assert not (bucket / "state.pt").exists()
    assert "Uploads" not in s3_client.list_multipart_uploads(Bucket=bucket.bucket)


def test_transfers_give_signs_of_life_however_short_each_is(tmp_path, monkeypatch):
    monkeypatch.setenv(FILE_VARIABLE, str(events := tmp_path / "events"))
    monkeypatch.setattr("nighttrain.train.checkpoints.transfer._tick", Ticker(every_s=10))
    file = Location(uri=str(tmp_path / "state.pt"))
    with mock.patch("nighttrain.progress.time") as clock:
        clock.monotonic.side_effect = [100, 104, 108, 112]
        written = write_file(file, lambda target: target.write(b"weights"))
        assert [read_file(file) for _ in range(3)] == [written] * 3
    assert [one.text for one in parse_events(events.read_bytes())] == ["", ""]
