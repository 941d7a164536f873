"""What is scored was never trained on."""

import shutil

import pytest

from nighttrain.errors import InputError
from tests.ingest.sources.samples import labels, noted, scanned, write, write_parquet, write_table

ROWS = [(f"{'ab'[row % 2]}/{row}.jpg", "ab"[row % 2]) for row in range(400)]


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "data", *dict(ROWS))
    return tmp_path / "data"


def held(root, share=0.1, seed=0):
    return labels(scanned(root).with_validation(share, seed))


def test_the_hold_out_is_seeded_and_said(data):
    catalog = scanned(data).with_validation(0.2, seed=1)
    found = labels(catalog)
    assert 60 < len(found["val"]) < 100
    assert sorted([*found["train"].items(), *found["val"].items()]) == sorted(ROWS)
    assert noted(catalog, f"{len(found['val'])} of 400 training rows are held out")
    assert catalog.describe()["held_out"]
    assert held(data, 0.2, seed=1) == found != held(data, 0.2, seed=2)
    assert catalog.with_validation(0.5, seed=3) == catalog


def test_no_row_changes_sides_when_files_come_and_go_or_the_set_moves(data, tmp_path):
    before = held(data)
    moved = data.rename(tmp_path / "moved")
    write(moved, *(f"{name}/0{row}.jpg" for name in "abc" for row in range(30)))
    (moved / before["train"].popitem()[0]).unlink()
    after = held(moved)
    assert all(before[split].items() <= after[split].items() for split in ("train", "val"))


def test_no_row_of_parquet_changes_sides_when_a_file_is_added(tmp_path):
    write_parquet(tmp_path, "b.parquet", {"image": [b"b%d" % row for row in range(200)], "label": [0, 1] * 100})
    before = held(tmp_path)
    write_parquet(tmp_path, "a.parquet", {"image": [b"a%d" % row for row in range(50)], "label": [0, 1] * 25})
    assert {name for name in held(tmp_path)["val"] if name.startswith("b")} == set(before["val"])


def test_repeats_of_a_row_are_one_row(data):
    write_table(data / "a.csv", "path,label", ROWS + ROWS + [(f"./{path}", label) for path, label in ROWS])
    catalog = scanned(data / "a.csv").with_validation(0.1, 0)
    assert sum(map(len, catalog.splits.values())) == 400
    assert labels(catalog) == held(data)


def test_every_class_keeps_a_training_row(tmp_path):
    write(tmp_path, "a/1.jpg", "b/1.jpg", "b/2.jpg")
    for seed in range(10):
        found = held(tmp_path, 0.9, seed)
        assert (sorted(found["train"].values()), list(found["val"].values())) == (["a", "b"], ["b"])


def test_one_row_cannot_be_held_out(tmp_path):
    write(tmp_path, "a/1.jpg")
    with pytest.raises(InputError, match="too few"):
        held(tmp_path)


def test_the_test_split_never_validates(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/a/2.jpg", "train/b/1.jpg", "test/a/1.jpg")
    found = held(tmp_path)
    assert [name.partition("/")[0] for name in found["val"]] == ["train"]
    assert found["test"] == {"test/a/1.jpg": "a"}


def test_val_does_not_become_train_beside_test(tmp_path):
    write(tmp_path, "val/a/1.jpg", "val/b/1.jpg", "test/a/1.jpg")
    assert list(scanned(tmp_path).splits) == ["val", "test"]


@pytest.mark.parametrize("how", ["rows", "link", "copies"])
def test_a_large_overlap_is_refused(data, tmp_path, how):
    if how == "rows":
        write_table(data / "train.csv", "path,label", ROWS[:350])
        write_table(data / "val.csv", "path,label", ROWS[50:])
    else:
        (data := tmp_path / "splits").mkdir()
        train = (tmp_path / "data").rename(data / "train")
        (data / "val").symlink_to("train") if how == "link" else shutil.copytree(train, data / "val")
    with pytest.raises(InputError, match=r"(300 of the 350|400 of the 400) images of the val split are in the train"):
        held(data)


def test_a_small_overlap_is_not_scored(data):
    write_table(data / "train.csv", "path,label", ROWS[:302])
    write_table(data / "val.csv", "path,label", ROWS[300:])
    catalog = scanned(data).with_validation(0.1, 0)
    assert labels(catalog) == {"train": dict(ROWS[:302]), "val": dict(ROWS[302:])}
    assert noted(catalog, "2 of the 100 images of the val split")
    assert not catalog.describe()["held_out"]


@pytest.mark.parametrize("layout", ["folders", "parquet"])
def test_copies_under_other_names_stay_on_one_side(tmp_path, layout):
    images, classes = [b"%d" % (row % 100) for row in range(400)], ["ab"[row % 2] for row in range(400)]
    if layout == "parquet":
        write_parquet(tmp_path, "a.parquet", {"image": images, "label": classes})
    else:
        for row, (image, label) in enumerate(zip(images, classes, strict=True)):
            (tmp_path / label).mkdir(exist_ok=True)
            (tmp_path / label / f"{row}.jpg").write_bytes(image)
    found = held(tmp_path, 0.2)
    assert len(found["val"]) > 10
    assert len(found["train"]) + len(found["val"]) == len(found["train"] | found["val"]) == 100


def test_an_overlap_inside_parquet_is_refused(tmp_path):
    for split, rows in {"train": range(400), "val": range(100, 500)}.items():
        write_parquet(tmp_path, f"{split}.parquet", {"image": [b"%d" % row for row in rows], "label": [0, 1] * 200})
    with pytest.raises(InputError, match="300 of the 400 images of the val split"):
        held(tmp_path)


def test_two_versions_of_a_parquet_file_need_a_choice(tmp_path):
    for name in "train.parquet", "train_old.parquet":
        write_parquet(tmp_path, name, {"image": [b"%d" % row for row in range(20)], "label": [0, 1] * 10})
    with pytest.raises(InputError, match="hold the same images"):
        scanned(tmp_path)
    assert len(scanned(tmp_path, train="train.parquet").splits["train"]) == 20
