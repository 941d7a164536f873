import random

import pyarrow as pa
import pytest

from nighttrain.errors import InputError
from nighttrain.ingest.sources import Unreadable
from tests.ingest.sources.samples import jpeg, labels, noted, scanned, write, write_parquet


def structs(*names):
    return [{"bytes": name.encode(), "path": f"{name}.jpg"} for name in names]


def test_hugging_face_layout(place):
    names = {"label": ["zebra", "ant", "unseen"]}
    for name, images, numbers in [
        ("train-00000-of-00002", "ab", [0, 1]),
        ("train-00001-of-00002", "cd", [1, -1]),
        ("validation-00000-of-00001", "e", [1]),
        ("test-00000-of-00001", "f", [-1]),
    ]:
        write_parquet(place, f"data/{name}.parquet", {"image": structs(*images), "label": numbers}, names)
    write(place, "README.md", "banner.png")
    catalog = scanned(place)
    assert (catalog.layout, catalog.source.is_sequential, catalog.classes) == ("parquet", True, names["label"])
    assert labels(catalog) == {
        "train": {"a": "zebra", "b": "ant", "c": "ant"},
        "val": {"e": "ant"},
        "test": {"f": None},
    }


def test_split_folders_and_whole_numbers(tmp_path):
    write_parquet(tmp_path, "train/0000.parquet", {"img": [b"a", b"b"], "label": [10, 9]})
    write_parquet(tmp_path, "val/0000.parquet", {"img": pa.array([b"c"], pa.large_binary()), "label": [10]})
    catalog = scanned(tmp_path)
    assert catalog.classes == ["9", "10"]
    assert labels(catalog) == {"train": {"a": "10", "b": "9"}, "val": {"c": "10"}}


def test_hive_partitions(tmp_path):
    for folder, image in {
        "split=train/label=a%2Fb": b"1",
        "split=train/label=test": b"2",
        "split=val/label=test": b"3",
    }.items():
        write_parquet(tmp_path, f"{folder}/part-0.parquet", {"image": [image]})
    write(tmp_path, "_SUCCESS")
    assert labels(scanned(tmp_path)) == {"train": {"1": "a/b", "2": "test"}, "val": {"3": "test"}}


def test_one_file_with_categories_and_a_split_column(tmp_path):
    columns = {"label": ["x", "y", "y"], "split": ["train", "val", "train"]}
    columns = {name: pa.array(values).dictionary_encode() for name, values in columns.items()}
    write_parquet(tmp_path, "all.parquet", {"image": [b"a", b"b", b"c"], **columns}, row_group_size=2)
    assert labels(scanned(tmp_path / "all.parquet")) == {"train": {"a": "x", "c": "y"}, "val": {"b": "y"}}


def test_a_struct_without_bytes_names_files(tmp_path):
    write(tmp_path, "1.jpg")
    images = pa.array([{"path": "1.jpg"}], pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    write_parquet(tmp_path, "a.parquet", {"image": images, "label": ["x"]})
    assert labels(scanned(tmp_path)) == {"train": {"1.jpg": "x"}}


def test_images_are_told_from_other_bytes_and_from_each_other(tmp_path):
    write_parquet(tmp_path, "a.parquet", {"sha": [b"123"], "scan": [jpeg()], "label": [0]})
    assert scanned(tmp_path).source.image_column == "scan"
    write_parquet(tmp_path, "a.parquet", {"before": [jpeg()], "after": structs("a"), "label": [0]})
    with pytest.raises(InputError, match=r"before, after\.bytes\. Set data\.image_column"):
        scanned(tmp_path)
    assert labels(scanned(tmp_path, image_column="after")) == {"train": {"a": "0"}}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"fine_label": [1], "coarse_label": [0]}, "fine_label, coarse_label. Set data.label_column"),
        ({"labels": [[1, 2]]}, "only one label"),
        ({"target": [0.5]}, "0.5, which is not a class"),
    ],
)
def test_unusable_labels_name_the_cause(tmp_path, columns, message):
    write_parquet(tmp_path, "a.parquet", {"image": [b"a"], **columns})
    with pytest.raises(InputError, match=message):
        scanned(tmp_path)


def test_a_truncated_shard_is_named(tmp_path):
    for name in "0.parquet", "1.parquet":
        write_parquet(tmp_path, name, {"image": [b"a"], "label": [0]})
    (tmp_path / "1.parquet").write_bytes((tmp_path / "1.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"1\.parquet is not a whole Parquet file"):
        scanned(tmp_path)


def test_parquet_beside_class_folders_needs_a_choice(tmp_path):
    write(tmp_path, "cat/1.jpg", "dog/1.jpg")
    write_parquet(tmp_path, "a.parquet", {"image": [b"a"], "label": [0]})
    with pytest.raises(InputError, match=r"Set data\.layout to folders or parquet"):
        scanned(tmp_path)
    assert noted(scanned(tmp_path, layout="parquet"), "one class")


@pytest.mark.parametrize("row_group_size", [40, 600])
def test_rows_come_in_the_order_asked(place, row_group_size):
    for file in range(2):
        images = [b"%d" % (600 * file + row) for row in range(600)]
        write_parquet(place, f"{file}.parquet", {"image": images, "label": [0] * 600}, row_group_size=row_group_size)
    catalog = scanned(place)
    shuffled = random.Random(0).sample(range(1200), 700)
    for order in shuffled, [5, 700, 5, 5, 1199, 700], []:
        rows = catalog.splits["train"].take(pa.array(order, pa.int32()))
        assert [int(image) for image in catalog.source.read(rows)] == order


def test_an_empty_cell_is_unreadable_and_named(tmp_path):
    images = [*structs("a", "b"), None, {"bytes": None, "path": "x"}]
    write_parquet(tmp_path, "a.parquet", {"image": images, "label": [0] * 4}, row_group_size=2)
    catalog = scanned(tmp_path)
    rows = catalog.splits["train"]
    assert list(catalog.source.read(rows)) == [b"a", b"b", *[Unreadable("the cell is empty")] * 2]
    assert catalog.source.name(rows.to_pylist()[3]) == "a.parquet row 3"


@pytest.mark.parametrize(("harm", "reason"), [("damage", "damaged"), ("shorten", "changed"), ("delete", "missing")])
def test_a_file_harmed_after_the_scan_still_gives_an_item_for_each_row(tmp_path, harm, reason):
    write_parquet(tmp_path, "a.parquet", {"image": [b"a", b"b"], "label": [0, 1]})
    catalog, file = scanned(tmp_path), tmp_path / "a.parquet"
    if harm == "damage":
        file.write_bytes(b"PAR1" + b"\xff" * 16 + file.read_bytes()[20:])
    elif harm == "shorten":
        write_parquet(tmp_path, "a.parquet", {"image": [b"a"], "label": [0]})
    else:
        file.unlink()
    _, last = catalog.source.read(catalog.splits["train"])
    assert reason in last.reason


@pytest.mark.parametrize("row_group_size", [4000, 100])
def test_memory_holds_pages_rather_than_row_groups(tmp_path, row_group_size):
    images = [random.randbytes(10_000) for _ in range(4000)]
    columns = {"image": images, "label": [0] * 4000}
    write_parquet(tmp_path, "a.parquet", columns, row_group_size=row_group_size, write_batch_size=100)
    catalog = scanned(tmp_path)
    order = random.Random(0).sample(range(4000), 400)
    before, peak = pa.total_allocated_bytes(), 0
    for position, image in zip(order, catalog.source.read(catalog.splits["train"].take(order)), strict=True):
        assert image == images[position]
        peak = max(peak, pa.total_allocated_bytes() - before)
    assert peak < 15e6  # of 40 MB
