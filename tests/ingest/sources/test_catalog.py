import json
import pickle
import shutil
import subprocess
import sys

import pytest

from nighttrain.ingest.sources import Catalog, Unreadable
from tests.ingest.sources.samples import scanned, write


@pytest.fixture
def unsplit(tmp_path):
    sizes = {"a": 40, "b": 10, "c": 2, "d": 1}
    write(tmp_path / "data", *(f"{name}/{row}.jpg" for name, size in sizes.items() for row in range(size)))
    return scanned(tmp_path / "data")


def test_saved_and_loaded(unsplit, place):
    catalog = unsplit.with_validation(0.1, 0)
    with pytest.raises(FileNotFoundError):
        Catalog.load(place)
    catalog.save(place)
    assert Catalog.load(place) == catalog
    assert json.loads(json.dumps(catalog.describe())) == Catalog.load(place).describe()
    assert pickle.loads(pickle.dumps(catalog.source)) == catalog.source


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
