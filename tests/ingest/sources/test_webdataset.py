"""Tar shards, as the webdataset library writes them. An image's bytes are just its shard and number."""

import io
import itertools
import os
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import webdataset

from nighttrain.errors import InputError
from nighttrain.ingest.sources import DataSettings, Unreadable, s3_file, scan, tar_shards
from nighttrain.ingest.sources.tar_shards import IndexStore
from nighttrain.ingest.sources.traffic import Meter
from nighttrain.ingest.work import Schedule, cycle
from nighttrain.storage import Location
from tests.ingest.sources.samples import labels, noted, place_of, scanned, write, write_parquet
from tests.support.data import write_shard


def samples(name, count=12, members=lambda row: {"cls": row % 3}):
    return [{"__key__": f"{row:04}", "jpg": f"{name} {row}".encode(), **members(row)} for row in range(count)]


def shards(root, *names, **options):
    for name in names:
        write_shard(root / name, samples(name, **options))
    return root


def expected(*names, count=12):
    return {f"{name} {row}": str(row % 3) for name in names for row in range(count)}


def plain_tar(file, members):
    with tarfile.open(file, "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.fixture(params=["folder", "bucket"])
def root(request, tmp_path):
    return place_of(tmp_path / "data") if request.param == "folder" else request.getfixturevalue("bucket") / "data"


@pytest.mark.parametrize("endings", [("tar",) * 3, ("tar.gz",) * 3, ("tar", "tgz", "tar")])
def test_splits_come_from_names_and_labels_from_cls(root, endings, monkeypatch):
    monkeypatch.setattr(s3_file, "PART_BYTES", 5000)
    names = [
        f"{stem}.{ending}" for stem, ending in zip(("pets-train-0", "pets-train-1", "val/0"), endings, strict=True)
    ]
    catalog = scanned(shards(root, *names))
    assert (catalog.layout, catalog.classes, catalog.notes) == ("webdataset", ["0", "1", "2"], [])
    assert labels(catalog) == {"train": expected(*names[:2]), "val": expected(names[2])}


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"format": "PAX_FORMAT"}])
def test_we_read_what_the_library_reads(tmp_path, options):
    with webdataset.ShardWriter(f"{tmp_path}/%03d.tar", maxcount=7, verbose=0, **options) as writer:
        for row in range(30):
            key = f"{'é' * 60 if options.get('format') else 'n01'}/{row}"
            writer.write({"__key__": key, "jpg": f"{row} ".encode() * (1 + 100 * row), "cls": row % 4, "txt": "a cat"})
    theirs = webdataset.WebDataset(f"{tmp_path}/{{000..004}}.tar", shardshuffle=False)
    assert labels(scanned(tmp_path)) == {"train": {one["jpg"].decode(): one["cls"].decode() for one in theirs}}


@pytest.mark.parametrize(
    ("pattern", "chosen"),
    [
        ("a-{08..10}.tar", ["a-08.tar", "a-09.tar", "a-10.tar"]),
        ("{a,b}-08.tar", ["a-08.tar", "b-08.tar"]),
        ("b-*.tar", ["b-08.tar"]),
        ("a-09.tar", ["a-09.tar"]),
    ],
)
def test_shards_are_chosen_by_name_glob_or_braces(root, pattern, chosen):
    shards(root, "a-08.tar", "a-09.tar", "a-10.tar", "a-11.tar", "b-08.tar")
    assert labels(scanned(root / pattern)) == {"train": expected(*chosen)}
    assert labels(scanned(root, train=pattern, val="a-11.tar")) == {
        "train": expected(*chosen),
        "val": expected("a-11.tar"),
    }


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a-{0..3}.tar", r"lacks a-2.tar, a-3.tar, which a-\{0..3\}.tar names"),
        ("b-*.tar", "matches no file"),
        ("a-{0..999}{0..1000}.tar", "names more than 1,000,000 files"),
        ("a-{0,1}{.tar", "is not a pattern"),
    ],
)
def test_a_pattern_that_misses_is_refused(tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        scanned(shards(tmp_path, "a-0.tar", "a-1.tar") / pattern)


def test_a_folder_whose_name_looks_like_a_pattern_is_a_folder(tmp_path):
    write(tmp_path / "{cats,dogs}", "a/1.jpg", "b/1.jpg")
    assert scanned(tmp_path / "{cats,dogs}").classes == ["a", "b"]


@pytest.mark.parametrize(
    ("members", "settings"),
    [
        (lambda row: {"json": {"width": 9, "label": row % 3, "class_name": "x"}}, {}),
        (lambda row: {"json": {"kind": float(row % 3)}, "cls": 7}, {"label_column": "kind"}),
        (lambda row: {"json": {"about": {"kind": str(row % 3)}}}, {"label_column": "about.kind"}),
        (lambda row: {"json": {"labels": [1, 2]}, "cls": f"\ufeff{row % 3}\r\n".encode()}, {}),
        (lambda row: {"txt": f"class {row % 3}"}, {"label_suffix": "txt", "label_pattern": r"(\d)"}),
        (lambda row: {"seg.png": b"mask", "cls": row % 3}, {"image_column": "jpg"}),
    ],
)
def test_other_places_of_the_label(tmp_path, members, settings):
    assert labels(scanned(shards(tmp_path, "0.tar", members=members), **settings)) == {"train": expected("0.tar")}


@pytest.mark.parametrize(
    ("members", "settings", "message"),
    [
        (lambda row: {"json": {"kind": 1}}, {"label_column": "knid"}, "no sample .* has the label knid"),
        (lambda row: {"json": {"kind": [1]}}, {"label_column": "kind"}, r"0000.json in .*0.tar is \[1\]"),
        (lambda row: {"json": b"{"}, {}, "0000.json in .*0.tar is not JSON"),
        (lambda row: {"seg.png": b"mask"}, {}, "0000 has several images .* Set data.image_column"),
        (lambda row: {"cls": row % 2} if row < 5 else {}, {}, "7 of the 12 rows of the train split have no label"),
        (lambda row: {"cls": 1}, {"image_column": "png"}, "hold no .png files"),
    ],
)
def test_labels_that_make_no_sense_are_refused(tmp_path, members, settings, message):
    with pytest.raises(InputError, match=message):
        scanned(shards(tmp_path, "0.tar", members=members), **settings)


def test_captioned_shards_with_their_tables_are_one_class(tmp_path):
    shards(tmp_path, "00000.tar", "00001.tar", members=lambda row: {"txt": f"photo {row}", "json": {"url": "x"}})
    for name in ("00000.parquet", "00001.parquet"):  # as img2dataset leaves them
        write_parquet(tmp_path, name, {"url": ["https://localhost/a.jpg"], "caption": ["a"]})
    catalog = scanned(tmp_path)
    assert (len(catalog.classes), len(catalog.splits["train"])) == (1, 24)
    assert noted(catalog, "enough to measure ingest")


def test_a_tar_made_by_hand_may_be_unsorted_and_cluttered(tmp_path):
    members = {
        "./2.cls": b"dog",
        "./._1.jpg": b"x",
        "./1.JPG": b"1",
        "./README.md": b"",
        "./2.jpg": b"2",
        "./1.cls": b"cat",
    }
    plain_tar(tmp_path / "a.tar", members | {"./3.cls": b"cat", "./4.cls": b"cat", "./4.jpg": b""})
    catalog = scanned(tmp_path)
    rows = catalog.splits["train"]
    assert (catalog.classes, rows["label"].to_pylist()) == (["cat", "dog"], [1, 0, 0, 0])
    unreadable = [Unreadable("the sample has no image"), Unreadable("the file is empty")]
    assert list(catalog.source.read(rows)) == [b"2", b"1", *unreadable]
    assert catalog.source.name(rows.to_pylist()[3]) == "a.tar/./4.jpg"


def test_an_archive_of_class_folders_is_not_taken_for_one_class(tmp_path):
    plain_tar(tmp_path / "pets.tar", {"pets/cat/1.jpg": b"1", "pets/dog/2.jpg": b"2"})
    with pytest.raises(InputError, match=r"have folders .* set data.label_pattern"):
        scanned(tmp_path)
    assert labels(scanned(tmp_path, label_pattern="([^/]+)/[^/]+$")) == {"train": {"1": "cat", "2": "dog"}}
    write(tmp_path, "pets/cat/1.jpg", "pets/dog/2.jpg")
    assert scanned(tmp_path).layout == "folders"


def test_a_shard_beside_its_compressed_copy_is_refused(tmp_path):
    with pytest.raises(InputError, match="has 0 twice"):
        scanned(shards(tmp_path, "0.tar", "0.tar.gz"))


def cuts(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        members = tar.getmembers()
    return [0, 100, members[5].offset, members[5].offset_data, members[5].offset_data + 3, tar.offset]


@pytest.mark.parametrize("name", ["1.tar", "1.tar.gz"])
def test_a_truncated_shard_is_named_wherever_it_ends(root, name):
    whole = (shards(root, "0.tar", name) / name).read_bytes()
    lengths = cuts(whole) if name == "1.tar" else [1, 30, len(whole) // 2, len(whole) - 1]
    damaged = [whole[:length] for length in lengths] + [whole + whole]
    if name == "1.tar":
        damaged.append(whole[: lengths[2]].ljust(1 << 20, b"\0"))  # a download that had reserved its room
    for data in damaged:
        (root / name).write_bytes(data)
        with pytest.raises(InputError, match=f"shard {root}/{name} is truncated or damaged"):
            scanned(root)


@pytest.mark.parametrize("name", ["0.tar", "0.tar.gz"])
def test_a_shard_that_changes_after_it_was_indexed_gives_no_wrong_bytes(root, name):
    catalog = scanned(shards(root, name, count=400))
    rows, whole = catalog.splits["train"], (root / name).read_bytes()
    (root / name).write_bytes(whole[: len(whole) // 2])
    items = list(catalog.source.read(rows))
    sound = list(itertools.takewhile(lambda item: isinstance(item, bytes), items))
    assert sound == [f"{name} {row}".encode() for row in range(len(sound))]
    assert 0 < len(sound) < 400
    assert all("truncated" in item.reason for item in items[len(sound) :])

    write_shard(root / name, samples("longer " * 20, 400))
    assert set(catalog.source.read(rows)) == {Unreadable("the shard has changed since it was indexed")}
    (root / name).delete_file()
    assert set(catalog.source.read(rows)) == {Unreadable("the file is missing")}


def test_a_check_samples_one_shard_of_each_split_and_later_ones_read_none(bucket, proxy, tmp_path, monkeypatch):
    def check():
        read.clear()
        return scan(DataSettings(path=bucket.uri, endpoint=proxy.url), indexes=store)

    monkeypatch.setattr(tar_shards, "SAMPLE_BYTES", 5000)
    names, read = [f"{split}-{number}.tar" for split in ("train", "val") for number in range(4)], set()
    shards(bucket, *names)
    store = IndexStore(Location(uri=str(tmp_path)))
    proxy.fault = lambda request: read.add(request.path.rpartition("/")[2]) if request.path.endswith(".tar") else None

    sample = check()
    assert (read, [shard.file.name for shard in sample.pending]) == ({"train-0.tar", "val-0.tar"}, names)
    assert "rows" not in sample.describe()
    for shard in sample.pending:
        store.save(shard, shard.index())
    whole = check()
    assert (read, whole.pending) == (set(), [])
    assert whole.describe() == scanned(bucket).describe()

    write_shard(bucket / "train-2.tar", samples("new", members=lambda row: {"cls": 0}))
    sorted(tmp_path.iterdir())[0].write_bytes(b"damaged")
    assert "train-2.tar" in (pending := [shard.file.name for shard in check().pending])
    assert len(pending) <= 2


def test_a_check_names_a_shard_whose_size_shows_that_it_is_cut(tmp_path):
    shards(tmp_path / "data", "0.tar", "1.tar", "2.tar")
    os.truncate(tmp_path / "data/2.tar", 5000)
    with pytest.raises(InputError, match=r"2\.tar is truncated"):
        scan(DataSettings(path=str(tmp_path / "data")), indexes=IndexStore(Location(uri=str(tmp_path / "indexes"))))


def test_any_order_is_read_exactly_and_neighbours_share_a_request(bucket):
    catalog = scanned(shards(bucket, "0.tar", "1.tar", count=400))
    index, meter = catalog.splits["train"], Meter()
    for rows in (cycle(index, 2000, 32).rows, index.take(np.random.default_rng(0).integers(800, size=600))):
        wanted = [f"{row['path'][-5:]} {row['offset']}".encode() for row in rows.to_pylist()]
        assert list(catalog.source.read(rows, meter)) == wanted
        assert meter.take().requests <= len(rows) / 12


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("name", ["0.tar", "0.tgz"])
def test_one_shard_feeds_many_trainers_every_row_once_with_mixed_classes(tmp_path, name, is_sorted):
    classes = np.arange(1500) // 300 if is_sorted else np.random.default_rng(0).integers(5, size=1500)
    shards(tmp_path, name, count=1500, members=lambda row: {"cls": int(classes[row])})
    schedule = Schedule(scanned(tmp_path).splits["train"], trainers=4, batch_size=32, seed=0)
    work = schedule.work(0, schedule.steps_per_epoch)
    assert sorted(work.rows["id"].to_pylist()) == list(range(1500))
    assert len(list(work.blocks())) % 4 == 0
    assert min(len(batch["label"].unique()) for batch in work.rows.to_batches(30)) >= 4
    resumed = schedule.work(5, schedule.steps_per_epoch).rows
    assert resumed == work.rows.filter(pa.compute.field("step") > 5)


def test_a_hold_out_takes_rows_and_not_whole_shards(tmp_path):
    found = labels(scanned(shards(tmp_path, "0.tar", count=200)).with_validation(0.2, seed=0))
    assert found["train"] | found["val"] == expected("0.tar", count=200)
    assert 20 < len(found["val"]) == 200 - len(found["train"]) < 60
