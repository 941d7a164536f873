"""Which files of a Parquet folder are its data."""

import json

import pytest

from nighttrain.errors import InputError
from tests.ingest.sources.samples import labels, noted, place_of, scanned, write, write_parquet


def shard(root, name, label="a"):
    write_parquet(root, name, {"image": [name.encode()], "label": [label]})


def commit(root, version, *actions):
    (root / f"_delta_log/{version:020}.json").write_bytes("\n".join(map(json.dumps, actions)).encode())


def test_only_the_files_that_a_delta_log_keeps_are_read(place):
    for name in "old 1.parquet", "new 1.parquet", "uncommitted.parquet":
        shard(place, name)
    commit(place, 0, {"metaData": {}}, {"add": {"path": "old%201.parquet"}})
    commit(place, 1, {"remove": {"path": "old%201.parquet"}}, {"add": {"path": "new%201.parquet"}})
    assert labels(scanned(place)) == {"train": {"new 1.parquet": "a"}}


def test_a_delta_table_for_each_split_with_a_checkpoint(place):
    for split in "train", "val":
        for name in "old", "kept", "new":
            shard(place, f"{split}/day=1/{name}.parquet")
        added = [{"path": "day=1/old.parquet"}, {"path": "day=1/kept.parquet"}]
        write_parquet(place, f"{split}/_delta_log/{10:020}.checkpoint.parquet", {"add": added})
        commit(place / split, 11, {"remove": added[0]}, {"add": {"path": "day=1/new.parquet"}})
    assert labels(scanned(place)) == {
        split: {f"{split}/day=1/kept.parquet": "a", f"{split}/day=1/new.parquet": "a"} for split in ("train", "val")
    }


@pytest.mark.parametrize(
    ("version", "added", "message"),
    [
        (0, {"path": "a.parquet", "deletionVector": {"cardinality": 1}}, "deletion vectors"),
        (0, {"path": "gone.parquet"}, "lacks gone.parquet"),
        (3, {"path": "a.parquet"}, "commit 0 is missing"),
    ],
)
def test_a_delta_log_that_cannot_be_followed_is_refused(tmp_path, version, added, message):
    shard(tmp_path, "a.parquet")
    commit(place_of(tmp_path), version, {"add": added})
    with pytest.raises(InputError, match=message):
        scanned(tmp_path)


def test_an_iceberg_table_is_refused(tmp_path):
    shard(tmp_path, "data/a.parquet")
    write(tmp_path, "metadata/v2.metadata.json")
    with pytest.raises(InputError, match="Iceberg"):
        scanned(tmp_path)


def test_the_shards_of_two_exports_need_a_choice(place):
    names = ["train-00000-of-00001.parquet", "train-00000-of-00002.parquet", "train-00001-of-00002.parquet"]
    for name in names:
        shard(place, name)
    with pytest.raises(InputError, match=r"-of-00001, train-\*-of-00002, which come from several exports"):
        scanned(place)
    assert list(labels(scanned(place, train="train-*-of-00002.parquet"))["train"]) == names[1:]


def test_missing_shards_are_refused_unless_the_rest_is_chosen(tmp_path):
    shard(tmp_path, "train-00001-of-00003.parquet")
    with pytest.raises(InputError, match="2 of the 3 shards missing"):
        scanned(tmp_path)
    assert len(scanned(tmp_path, train="train-*.parquet").splits["train"]) == 1


@pytest.mark.parametrize("null", ["NULL", "__HIVE_DEFAULT_PARTITION__"])
def test_a_null_partition_has_no_label(tmp_path, null):
    for label in "ant", "bee", null:
        write_parquet(tmp_path, f"label={label}/data_0.parquet", {"image": [label.encode()]})
    catalog = scanned(tmp_path)
    assert labels(catalog) == {"train": {"ant": "ant", "bee": "bee"}}
    assert noted(catalog, "Left out 1 row")


def test_parquet_needs_no_extension(tmp_path):
    shard(tmp_path, "000000_0", "a")
    shard(tmp_path, "000001_0", "b")
    assert labels(scanned(tmp_path)) == {"train": {"000000_0": "a", "000001_0": "b"}}
