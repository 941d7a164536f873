import itertools
import os
import sys
import unicodedata

import pytest

from nighttrain.errors import InputError
from tests.ingest.sources.samples import labels, noted, scanned, write

LAYOUTS = {
    "no splits": {"train": {"cat/1.jpg": "cat", "dog/1.PNG": "dog"}},
    "splits in any case": {
        "train": {"Training/cat/1.jpg": "cat", "Training/dog/1.jpg": "dog"},
        "val": {"VALID/dog/1.jpg": "dog"},
        "test": {"testing/cat/1.JPEG": "cat"},
    },
    "a wrapper": {"train": {"pets/v1/cat/1.jpg": "cat", "pets/v1/dog/1.jpg": "dog"}},
    "a wrapper around splits": {
        "train": {"pets/train/cat/1.jpg": "cat", "pets/train/dog/1.jpg": "dog"},
        "val": {"pets/dev/cat/1.jpg": "cat"},
    },
    "splits unzipped into themselves": {
        "train": {"seg_train/seg_train/sea/1.jpg": "sea", "seg_train/seg_train/street/1.jpg": "street"},
        "test": {"seg_test/seg_test/sea/1.jpg": "sea"},
    },
    "an images folder in each class": {
        "train": {"train/n01/images/1.JPEG": "n01", "train/n02/images/1.JPEG": "n02"},
        "test": {"test/images/1.JPEG": None},
    },
    "uneven depth": {"train": {"cat/1.jpg": "cat", "cat/2024/may/2.jpg": "cat", "dog/x/1.jpg": "dog"}},
    "splits inside classes": {
        "train": {"cat/train/1.jpg": "cat", "dog/train/1.jpg": "dog"},
        "val": {"cat/val/1.jpg": "cat"},
    },
    "a class called train": {"train": {"bus/1.jpg": "bus", "test tube/1.jpg": "test tube", "train/1.jpg": "train"}},
    "a class called train, with subfolders": {
        "train": {"bus/a/1.jpg": "bus", "bus/b/1.jpg": "bus", "train/c/1.jpg": "train", "train/d/1.jpg": "train"}
    },
    "a class called train inside the splits": {
        "train": {"train/bus/1.jpg": "bus", "train/train/1.jpg": "train"},
        "val": {"val/train/1.jpg": "train"},
    },
    "kinds of train": {"train": {"bullet_train/1.jpg": "bullet_train", "steam_train/1.jpg": "steam_train"}},
    "a flat test folder": {"train": {"train/a/1.jpg": "a", "train/b/1.jpg": "b"}, "test": {"test/1.jpg": None}},
    "a flat test folder in a wrapper": {
        "train": {"pets/train/a/1.jpg": "a", "pets/train/b/1.jpg": "b"},
        "test": {"pets/test/1.jpg": None},
    },
    "one class": {"train": {"train/cat/1.jpg": "cat"}, "val": {"val/cat/1.jpg": "cat"}},
}


@pytest.mark.parametrize("expected", LAYOUTS.values(), ids=LAYOUTS)
def test_splits_and_classes_are_recognised(tmp_path, expected):
    write(tmp_path, *(name for split in expected.values() for name in split))
    assert labels(scanned(tmp_path)) == expected


def test_clutter_is_ignored_and_names_are_anything(place):
    images = {"a+b %20/猫 #1?.jpg": "a+b %20", "[x] & 'y'/é,1.JPG": "[x] & 'y'"}
    clutter = [".DS_Store", "a+b %20/._猫.jpg", "__MACOSX/a/1.jpg", "a+b %20/Thumbs.db", "desktop.ini", "README.md"]
    write(place, *images, *clutter, ".ipynb_checkpoints/1.jpg", "a+b %20/@eaDir/1.jpg", "LICENSE.txt")
    catalog = scanned(place)
    assert labels(catalog) == {"train": images}
    assert catalog.notes == []
    assert [catalog.source.name(row) for row in catalog.splits["train"].to_pylist()] == sorted(images)


def test_a_class_missing_from_a_split_shifts_nothing(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/c/1.jpg", "val/b/1.jpg", "val/c/1.jpg")
    catalog = scanned(tmp_path)
    assert catalog.classes == ["a", "b", "c"]
    assert [rows["label"].to_pylist() for rows in catalog.splits.values()] == [[0, 2], [1, 2]]
    assert noted(catalog, "no rows in the train split: b")


def test_numbered_classes_are_in_numeric_order(tmp_path):
    write(tmp_path, "10/1.jpg", "2/1.jpg", "007/1.jpg")
    assert scanned(tmp_path).classes == ["2", "007", "10"]


def test_nested_classes_are_explained_and_can_be_chosen(tmp_path):
    write(tmp_path, "bird/owl/1.jpg", "bird/tit/1.jpg", "fish/cod/1.jpg")
    catalog = scanned(tmp_path)
    assert catalog.classes == ["bird", "fish"]
    assert noted(catalog, "data.class_depth=2")
    assert scanned(tmp_path, class_depth=2).classes == ["bird/owl", "bird/tit", "fish/cod"]


def test_what_is_left_out_is_said(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "train/b/2.heic", "train/stray.jpg", "docs/logo.png")
    catalog = scanned(tmp_path)
    assert labels(catalog) == {"train": {"train/a/1.jpg": "a", "train/b/1.jpg": "b"}}
    for text in [
        "1 image outside the split folders, in docs",
        "1 row of the train",
        "1 .heic file",
    ]:
        assert noted(catalog, text)


def test_loose_images_are_one_class(tmp_path):
    write(tmp_path / "photos", "1.jpg", "2.jpg", "thumbs/1.jpg")
    catalog = scanned(tmp_path / "photos")
    assert (catalog.classes, len(catalog.splits["train"])) == (["photos"], 3)
    assert noted(catalog, "one class")


def test_both_spellings_of_an_accent_are_one_class(tmp_path):
    write(tmp_path, "train/café/1.jpg", "train/tea/1.jpg", unicodedata.normalize("NFD", "val/café/1.jpg"))
    catalog = scanned(tmp_path)
    assert catalog.classes == ["café", "tea"]
    assert list(labels(catalog)["val"].values()) == ["café"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8(tmp_path):
    write(tmp_path, os.fsdecode(b"caf\xe9/\xff.jpg"), "tea/1.jpg")
    catalog = scanned(tmp_path)
    rows = catalog.splits["train"]
    assert catalog.classes == ["caf\\xe9", "tea"]
    assert next(catalog.source.read(rows)) == b"caf\xe9/\xff.jpg"
    assert catalog.source.name(rows.to_pylist()[0]) == "caf\\xe9/\\xff.jpg"


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "elsewhere/1.jpg", "apart.jpg", "data/cat/2.jpg")
    data = tmp_path / "data"
    (data / "dog").symlink_to(tmp_path / "elsewhere")
    (data / "cat/3.jpg").symlink_to(tmp_path / "apart.jpg")
    for name, target in {"root": data, "above": tmp_path, "itself": data / "cat/itself"}.items():
        (data / "cat" / name).symlink_to(target)
    os.mkfifo(data / "cat/pipe.jpg")
    catalog = scanned(data)
    assert [catalog.source.name(row) for row in catalog.splits["train"].to_pylist()] == [
        "cat/2.jpg",
        "cat/3.jpg",
        "dog/1.jpg",
    ]


def test_classes_that_link_to_each_other_are_read_once(tmp_path):
    images = {f"c{row // 2}/{row}.jpg": f"c{row // 2}" for row in range(20)}
    write(tmp_path, *images)
    for name, other in itertools.permutations(set(images.values()), 2):
        (tmp_path / name / f"see_{other}").symlink_to(f"../{other}")
    catalog = scanned(tmp_path)
    assert (labels(catalog), len(catalog.splits["train"])) == ({"train": images}, 20)
    assert noted(catalog, "Skipped symbolic links")


def test_labels_in_a_file_beside_each_image(place):
    images = {f"shard-{row // 3:06}/{row}.jpg": str(row % 2) for row in range(6)}
    write(place, *images)
    for image, label in images.items():
        (place / image.replace(".jpg", ".cls")).write_bytes(f"{label}\n".encode())
    assert labels(scanned(place)) == {"train": images}


def test_labels_in_the_names_of_the_files(tmp_path):
    write(tmp_path, "train/cat.0.jpg", "train/dog.0.jpg", "test/1.jpg")
    assert labels(scanned(tmp_path, label_pattern=r"(cat|dog)\.")) == {
        "train": {"train/cat.0.jpg": "cat", "train/dog.0.jpg": "dog"},
        "test": {"test/1.jpg": None},
    }


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        (["flowers/a/1.jpg"], "flower", "does not exist. Did you mean flowers?"),
        (["d/.DS_Store"], "d", "is empty"),
        (["d/a.zip"], "d", "no images, only 1 .zip file. For .zip files, unpack"),
        (["a.xlsx"], "a.xlsx", "save the sheet as CSV"),
        (["a.jpg"], "a.jpg", "is one file"),
        (["d/train\\ant\\1.jpg"], "d", "backslashes in place of folders"),
    ],
)
def test_unusable_paths_name_the_cause(tmp_path, files, path, message):
    write(tmp_path, *files)
    with pytest.raises(InputError, match=message):
        scanned(tmp_path / path)


@pytest.mark.parametrize(
    ("folders", "why"),
    [
        (["2023/cat", "2023/dog", "phone/cat", "phone/dog"], "cat, dog appear more than once"),
        (["a/abbey", "a/alley", "b/barn"], "the initials of the folders inside them"),
        (["images/cat", "images/dog", "docs"], "seems not to be a class"),
    ],
)
def test_folders_that_only_wrap_the_classes_are_not_taken_for_them(tmp_path, folders, why):
    images = {f"{folder}/{row}.jpg": folder.rpartition("/")[2] for folder in folders for row in range(3)}
    write(tmp_path, *images)
    with pytest.raises(InputError, match=why):
        scanned(tmp_path)
    assert labels(scanned(tmp_path, label_pattern="([^/]+)/[^/]+$")) == {"train": images}
