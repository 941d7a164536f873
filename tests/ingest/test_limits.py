import os

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.ingest import limits
from nighttrain.ingest.sources import Source, Unreadable


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    file = tmp_path / "huge.png"
    file.touch()
    os.truncate(file, 100 << 30)
    [item] = Source(str(tmp_path)).read(pa.table({"path": [str(file)]}))
    assert item == Unreadable("107,374,182,400 bytes is over the limit of 256 MiB for one image")


def test_a_huge_parquet_cell_is_refused_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    pq.write_table(pa.table({"image": [bytes(11), bytes(10)]}), tmp_path / "data.parquet")
    rows = pa.table({"path": [str(tmp_path / "data.parquet")] * 2, "row_group": [0, 0], "offset": [0, 1]})
    huge, fine = Source(str(tmp_path), image_column="image").read(rows)
    assert huge.reason.startswith("11 bytes is over the limit")
    assert fine == bytes(10)


def test_large_files_are_held_one_at_a_time(monkeypatch):
    monkeypatch.setattr(limits, "READ_AHEAD_BYTES", 10)
    items = [b"a", Unreadable("missing"), b"b", bytes(10), bytes(10), b"c"]
    assert list(limits.batched(items, rows=3)) == [items[:3], [bytes(10)], [bytes(10)], [b"c"]]


def test_large_objects_arrive_in_their_turn_and_huge_ones_are_refused(bucket, monkeypatch):
    monkeypatch.setattr(limits, "READ_AHEAD_BYTES", 10)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 20)
    for size in (5, 15, 25):
        (bucket / f"{size}.png").write_bytes(bytes(size))
    rows = pa.table({"path": [f"{bucket.uri}/{size}.png" for size in (15, 25, 5)]})
    large, huge, small = Source(bucket.uri, bucket.endpoint).read(rows)
    assert (large, small) == (bytes(15), bytes(5))
    assert huge.reason.startswith("25 bytes is over the limit")
