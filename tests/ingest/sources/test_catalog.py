import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from nighttrain.errors import InputError
from nighttrain.ingest.sources import Catalog, Unreadable
from tests.ingest.sources.samples import labels, noted, scanned, write


@pytest.fixture
def unsplit(tmp_path):
    sizes = {"a": 40, "b": 10, "c": 2, "d": 1}
    write(tmp_path / "data", *(f"{name}/{row}.jpg" for name, size in sizes.items() for row in range(size)))
    return scanned(tmp_path / "data")


def test_the_hold_out_is_stratified_seeded_and_said(unsplit):
    held = unsplit.with_validation(0.2, seed=1)
    found = labels(held)
    assert Counter(found["val"].values()) == {"a": 8, "b": 2, "c": 1}
    assert found["train"].keys().isdisjoint(found["val"])
    assert found["train"] | found["val"] == labels(unsplit)["train"]
    assert noted(held, "11 of 53 training rows are held out")
    assert labels(unsplit.with_validation(0.2, seed=1)) == found != labels(unsplit.with_validation(0.2, seed=2))
    assert held.with_validation(0.5, seed=3) is held


@pytest.mark.parametrize(("test_image", "is_used"), [("test/a/1.jpg", True), ("test/1.jpg", False)])
def test_only_a_labelled_test_split_validates(tmp_path, test_image, is_used):
    write(tmp_path, "train/a/1.jpg", "train/b/1.jpg", test_image)
    found = labels(scanned(tmp_path).with_validation(0.1, 0))
    assert len(found["val"]) == 1
    assert (test_image in found["val"]) == is_used


def test_one_row_cannot_be_held_out(tmp_path):
    write(tmp_path, "a/1.jpg")
    with pytest.raises(InputError, match="too few"):
        scanned(tmp_path).with_validation(0.1, 0)


def test_saved_and_loaded(unsplit, place):
    catalog = unsplit.with_validation(0.1, 0)
    with pytest.raises(FileNotFoundError):
        Catalog.load(place)
    catalog.save(place)
    assert Catalog.load(place) == catalog
    assert json.loads(json.dumps(catalog.describe())) == Catalog.load(place).describe()
    assert pickle.loads(pickle.dumps(catalog.source)) == catalog.source

    (place / "catalog.json").write_bytes(b'{"format_version": 99}')
    with pytest.raises(InputError, match="format 99"):
        Catalog.load(place)


def test_the_fingerprint_follows_the_rows_and_not_the_place(unsplit, tmp_path):
    copy = shutil.copytree(tmp_path / "data", tmp_path / "côpy")
    assert scanned(copy).describe()["fingerprint"] == unsplit.describe()["fingerprint"]
    (copy / "a/0.jpg").rename(copy / "a/00.jpg")
    assert scanned(copy).describe()["fingerprint"] != unsplit.describe()["fingerprint"]


def test_missing_and_empty_files_are_unreadable(place):
    write(place, "a/1.jpg", "a/2.jpg", "a/3.jpg")
    catalog = scanned(place)
    (place / "a/1.jpg").delete_file()
    (place / "a/2.jpg").write_bytes(b"")
    assert list(catalog.source.read(catalog.splits["train"].take([2, 1, 0]))) == [
        b"a/3.jpg",
        Unreadable("the file is empty"),
        Unreadable("the file is missing"),
    ]


def test_settings_and_the_command_import_nothing_heavy():
    code = "import sys, nighttrain.cli.data; print(sorted({'pyarrow', 'numpy', 'PIL', 'boto3'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
