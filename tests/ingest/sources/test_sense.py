"""A reading that makes no sense is refused, with what was read and the setting that states another."""

import pytest

from nighttrain.errors import InputError
from tests.ingest.sources.samples import labels, noted, scanned, write, write_table

ROWS = [(f"img/{row}.jpg", "ab"[row % 2]) for row in range(40)]
TRAIN, VAL = ROWS[:20], ROWS[20:]
SENSELESS = {
    "val names its classes differently": (
        {"train.csv": ("path,label", TRAIN), "val.csv": ("path,label", [(path, ord(label)) for path, label in VAL])},
        r"from train.csv \(column label\).* 20 validation rows are of classes that are not trained on.*data.val",
    ),
    "val has another column": (
        {"train.csv": ("path,label", TRAIN), "val.csv": ("path,site", VAL)},
        r"\(column site\) would take their labels from different columns.*data.val",
    ),
    "captions": (
        {"all.csv": ("path,text", [(path, f"a photo called {path}") for path, _ in ROWS])},
        r"40 rows have 40 different labels.*data.label_column",
    ),
    "most rows have no label": (
        {"all.csv": ("path,label", ROWS[:2] + [(path, "") for path, _ in ROWS[2:]])},
        r"38 of the 40 rows of the train split have no label.*data.max_unlabelled",
    ),
    "most images are missing": (
        {"all.csv": ("path,label", ROWS[:2] + [(f"gone/x{row}.jpg", "a") for row in range(38)])},
        r"mostly names images that are not there.*data.image_folder",
    ),
    "one file has two labels": (
        {"all.csv": ("path,label", [*ROWS, ("img/0.jpg", "b")])},
        r"0.jpg is labelled as both class a and class b",
    ),
    "one class, while a table lies unused": (
        {"all.csv": ("path,colour,shape", [(*row, "round") for row in ROWS])},
        r"Its columns are: path, colour, shape. Set data.label_column",
    ),
}


@pytest.fixture
def data(tmp_path):
    write(tmp_path, *dict(ROWS))
    return tmp_path


@pytest.mark.parametrize(("tables", "message"), SENSELESS.values(), ids=SENSELESS)
def test_it_is_refused(data, tables, message):
    for name, (header, rows) in tables.items():
        write_table(data / name, header, rows)
    with pytest.raises(InputError, match=message):
        scanned(data)


def test_each_split_can_state_its_own_column(data):
    write_table(data / "train.csv", "path,label", TRAIN)
    write_table(data / "val.csv", "path,site", VAL)
    catalog = scanned(data, train="train.csv", val={"path": "val.csv", "label_column": "site"})
    assert labels(catalog) == {"train": dict(TRAIN), "val": dict(VAL)}


def test_a_spare_column_does_not_label_the_test_split(data):
    write_table(data / "train.csv", "path,label", TRAIN)
    write_table(data / "test.csv", "path,site", VAL)
    assert labels(scanned(data)) == {"train": dict(TRAIN), "test": dict.fromkeys(dict(VAL))}


def test_rows_without_a_label_are_left_out_as_far_as_is_stated(data):
    write_table(data / "all.csv", "path,label", TRAIN[:10] + [(path, "") for path, _ in ROWS[10:]])
    catalog = scanned(data, max_unlabelled=0.8)
    assert labels(catalog) == {"train": dict(TRAIN[:10])}
    assert noted(catalog, "Left out 30 rows")


@pytest.mark.parametrize(
    ("column", "values", "stated"),
    [("is_valid", [False, True], {}), ("fold", [0, 4], {"split_values": {"train": [0, 1], "val": 4}})],
)
def test_any_column_can_divide_the_rows(data, column, values, stated):
    write_table(data / "all.csv", f"path,label,{column}", [(*row, values[row in VAL]) for row in ROWS])
    assert labels(scanned(data, **stated)) == {"train": dict(TRAIN), "val": dict(VAL)}
