import unicodedata

import pytest

from nighttrain.errors import InputError
from nighttrain.ingest.sources import Unreadable
from tests.ingest.sources.samples import labels, noted, scanned, write, write_parquet

IMAGES = {"img/é 1.jpg": "NA", "img/a,b.jpg": "007", "img/3.jpg": "crème"}
PLAIN = 'path,label\nimg/é 1.jpg,NA\n"img/a,b.jpg",007\nimg/3.jpg,crème\n'
SEMICOLONS = "path;label\nimg/é 1.jpg;NA\nimg/a,b.jpg;007\nimg/3.jpg;crème\n"
SAVED_AS = {
    "plain": PLAIN.encode(),
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "NUL padding": PLAIN.replace("NA", "NA\0\0").encode(),
    "semicolons": SEMICOLONS.encode(),
    "sep line": f"sep=;\n{SEMICOLONS}".encode(),
    "UTF-16 with tabs": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "cp1252": PLAIN.encode("cp1252"),
    "title rows": f"My photos,\nExported by,Ann\n,\n{PLAIN}".encode(),
    "empty rows and columns": PLAIN.replace("\n", ",,\n,,,\n\n").encode(),
    "a total": f"{PLAIN}Total,3\n".encode(),
    "a repeated header": PLAIN.replace("img/3", "path,label\nimg/3").encode(),
    "backslashes": PLAIN.replace("img/", ".\\img\\").encode(),
    "header case and spaces": SEMICOLONS.replace("path;label", "File Name;CLASS").replace(";", " ; ").encode(),
    "no header": PLAIN.partition("\n")[2].encode(),
    "an index column": ";path;kind\n0;img/é 1.jpg;NA\n1;img/a,b.jpg;007\n2;img/3.jpg;crème\n".encode(),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN).encode(),
    "JSON Lines with padded labels": "".join(
        f'{{"file_name": "{path}", "label": "{label}\\u0000"}}\n' for path, label in IMAGES.items()
    ).encode(),
    "JSON Lines": "".join(
        f'{{"file_name": "{path}", "label": "{label}"}}\n' for path, label in IMAGES.items()
    ).encode(),
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_tables_as_spreadsheets_save_them(tmp_path, saved):
    write(tmp_path, *IMAGES)
    (tmp_path / "labels.csv").write_bytes(saved)
    assert labels(scanned(tmp_path / "labels.csv")) == {"train": IMAGES}


def test_one_bad_row_of_a_one_hot_table_is_named(tmp_path):
    write(tmp_path, *(f"{row}.jpg" for row in range(24)))
    table = "image,rust,scab\n" + "".join(f"{row}.jpg,{row % 2},{1 - row % 2}\n" for row in range(23))
    (tmp_path / "labels.csv").write_text(f"{table}23.jpg,,0\n")
    assert noted(catalog := scanned(tmp_path / "labels.csv"), "Left out 1 row")
    assert (catalog.classes, len(labels(catalog)["train"])) == (["rust", "scab"], 23)
    (tmp_path / "labels.csv").write_text(f"{table}23.jpg,#REF!,0\n")
    with pytest.raises(InputError, match=r"must be one-hot.* Its row 24 has #REF!, 0"):
        scanned(tmp_path / "labels.csv")


def test_a_folder_or_its_table_with_a_split_column(place):
    write(place, "1.jpg", "2.jpg", "3.jpg", "4.jpg")
    (place / "a.csv").write_bytes(
        b"file,class,Split\n1.jpg,10,Train\n2.jpg,9,validation\n3.jpg,9,spare\n4.jpg,9,train\n"
    )
    for catalog in scanned(place), scanned(place / "a.csv"):
        assert labels(catalog) == {"train": {"1.jpg": "10", "4.jpg": "9"}, "val": {"2.jpg": "9"}}
        assert (catalog.layout, catalog.classes) == ("table", ["9", "10"])
        assert noted(catalog, "'spare'")


def test_a_parquet_table_of_urls_and_absolute_paths(tmp_path, bucket):
    write(bucket, "a b+%20.jpg")
    write(tmp_path, "2.jpg")
    paths = [f"{bucket}/a b+%20.jpg", str(tmp_path / "2.jpg"), f"{bucket}/gone.jpg"]
    write_parquet(bucket, "index.parquet", {"url": paths, "label": [1.0, 2.0, 2.0]})
    catalog = scanned(bucket / "index.parquet")
    assert catalog.classes == ["1", "2"]
    assert list(catalog.source.read(catalog.splits["train"])) == [
        b"a b+%20.jpg",
        b"2.jpg",
        Unreadable("the file is missing"),
    ]


def test_a_competition_with_ids_and_a_table_for_each_split(tmp_path):
    write(tmp_path, "train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg")
    (tmp_path / "train.csv").write_text("id,breed\n1,pug\n2,collie\n")
    (tmp_path / "test.csv").write_text("id\n1\n")
    (tmp_path / "sample_submission.csv").write_text("id,breed\n1,pug\n")
    (tmp_path / "breeds.csv").write_text("breed,size\npug,small\n")
    assert labels(scanned(tmp_path)) == {
        "train": {"train_images/1.jpg": "pug", "train_images/2.jpg": "collie"},
        "test": {"test_images/1.jpg": None},
    }


def test_hugging_face_metadata_files(tmp_path):
    write(tmp_path, "train/1.jpg", "train/2.jpg", "validation/1.jpg")
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n1.jpg,a\n2.jpg,b\n")
    (tmp_path / "validation/metadata.jsonl").write_text('{"file_name": "1.jpg", "label": "b", "boxes": [1]}\n')
    assert labels(scanned(tmp_path)) == {
        "train": {"train/1.jpg": "a", "train/2.jpg": "b"},
        "val": {"validation/1.jpg": "b"},
    }


def test_splits_from_the_paths(tmp_path):
    write(tmp_path, "train/1.jpg", "val/1.jpg")
    (tmp_path / "all.csv").write_text("path,class_id,class_name\ntrain/1.jpg,0,a\nval/1.jpg,0,a\n")
    assert labels(scanned(tmp_path)) == {"train": {"train/1.jpg": "a"}, "val": {"val/1.jpg": "a"}}


@pytest.mark.parametrize(("values", "classes"), [(["-1", "1", "1"], ["-1", "1"]), (["-1", "0.0", "1.0"], None)])
def test_minus_one_is_a_class_only_beside_one(tmp_path, values, classes):
    write(tmp_path, "0.jpg", "1.jpg", "2.jpg")
    (tmp_path / "a.csv").write_text("path,y\n" + "".join(f"{at}.jpg,{value}\n" for at, value in enumerate(values)))
    assert scanned(tmp_path).classes == (classes or ["0", "1"])


@pytest.mark.parametrize(
    ("table", "layout"),
    [
        ("path,label\ncat/1.jpg,cat\ndog/1.jpg,dog\ndog/2.jpg,dog\n", "table"),
        ("path,label\ncat/1.jpg,indoors\ndog/1.jpg,outdoors\ndog/2.jpg,indoors\n", "table"),
        ("path,label\ncat/1.jpg,cat\n", "folders"),
        ("path,photographer\ncat/1.jpg,Ann\ndog/1.jpg,Bo\ndog/2.jpg,Cy\n", "folders"),
        ("month,visitors\nMay,3\n", "folders"),
    ],
)
def test_a_table_beside_class_folders(tmp_path, table, layout):
    write(tmp_path, "cat/1.jpg", "dog/1.jpg", "dog/2.jpg")
    (tmp_path / "extra.csv").write_text(table)
    catalog = scanned(tmp_path)
    assert catalog.layout == layout
    assert noted(catalog, "extra.csv")


def test_a_table_that_contradicts_the_folders_needs_a_choice(tmp_path):
    write(tmp_path, "cat/1.jpg", "dog/1.jpg")
    (tmp_path / "a.csv").write_text("path,label\ncat/1.jpg,dog\ndog/1.jpg,cat\n")
    with pytest.raises(InputError, match=r"of class dog, not cat\. Set data\.layout to folders or table"):
        scanned(tmp_path)
    assert labels(scanned(tmp_path, layout="table"))["train"]["cat/1.jpg"] == "dog"
    assert labels(scanned(tmp_path, layout="folders"))["train"]["cat/1.jpg"] == "cat"


def test_rival_tables_need_a_choice(tmp_path):
    write(tmp_path, "1.jpg")
    for name in "labels.csv", "labels_old.csv":
        (tmp_path / name).write_text("path,label\n1.jpg,a\n")
    with pytest.raises(InputError, match=r"labels\.csv, labels_old\.csv hold the same images"):
        scanned(tmp_path)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("path,class,species\n1.jpg,a,b\n", {}, "class, species. Set data.label_column"),
        ("path,colour,shape\n1.jpg,a,b\n", {}, "path, colour, shape. Set data.label_column"),
        ("left,right,label\n1.jpg,1.jpg,a\n", {}, "left, right. Set data.image_column"),
        ("path,label\n1.jpg,a\n", {"label_column": "lable"}, "no column 'lable'. Its columns are: path, label"),
        (
            "path,label,fold\n1.jpg,a,0\n",
            {"split_column": "fold"},
            "whose fold is '0'. Map values to splits with data.split_values",
        ),
        ("path,label\nnowhere/1.jpg,a\n", {}, "images that are not there, such as .*nowhere/1.jpg"),
        ("path,label\nhttps://example.invalid/1.jpg,a\n", {}, "not there, such as .*example.invalid.* or s3:// URLs"),
        ("path,label\n1.jpg,a\n1.jpg,red, dark\n", {}, "line 3: 3 cells under 2 columns"),
        ('path,label\n1.jpg,"a\n1.jpg,b\n', {}, "after line 1"),
        ('path,label,note\n1.jpg,a,"big\n1.jpg,a,\n1.jpg,a,5"\n', {}, "after line 1: a quoted cell runs over"),
        ("path,a,b\n1.jpg,1,1\n", {"label_columns": ["a", "b"]}, "must be one-hot"),
        ("path,label\n", {}, "no row with both an image and a label"),
        ("", {}, "is empty"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, table, settings, message):
    write(tmp_path, "1.jpg")
    (tmp_path / "a.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        scanned(tmp_path / "a.csv", **settings)


def test_settings_choose_the_columns(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg")
    (tmp_path / "a.csv").write_text(
        "Left,Right,Colour,Shape,Use\n1.jpg,2.jpg,red,round,train\n2.jpg,1.jpg,blue,round,dev\n"
    )
    catalog = scanned(tmp_path, image_column="right", label_column="Shape", split_column="use")
    assert labels(catalog) == {"train": {"2.jpg": "round"}, "val": {"1.jpg": "round"}}


def test_a_long_cell_is_no_obstacle(tmp_path):
    write(tmp_path, "1.jpg")
    (tmp_path / "a.csv").write_text(f"path,label,mask\n1.jpg,a,{'1 ' * 100_000}\n")
    assert labels(scanned(tmp_path)) == {"train": {"1.jpg": "a"}}


def test_labels_that_print_alike_are_one_class(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    (tmp_path / "a.csv").write_text(
        "path,label\n1.jpg,tabby cat\n2.jpg,tabby\u00a0cat\n3.jpg,tabby  cat\u200b\n", "utf-8"
    )
    assert scanned(tmp_path).classes == ["tabby cat"]


@pytest.mark.parametrize("missing", ["NA", "nan", "#N/A", "NULL"])
def test_a_missing_number_is_no_class(tmp_path, missing):
    write(tmp_path, "1.jpg", "2.jpg", "3.jpg", "4.jpg")
    (tmp_path / "a.csv").write_text(f"path,label\n1.jpg,0.0\n2.jpg,1\n3.jpg,1.0E+00\n4.jpg,{missing}\n")
    assert labels(scanned(tmp_path)) == {"train": {"1.jpg": "0", "2.jpg": "1", "3.jpg": "1"}}


def test_lists_divide_a_table_of_labels(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    (tmp_path / "labels.csv").write_text("path,label\n1.jpg,a\n2.jpg,b\n3.jpg,a\n")
    (tmp_path / "val.txt").write_text("3.jpg\n")
    assert labels(scanned(tmp_path)) == {"train": {"1.jpg": "a", "2.jpg": "b"}, "val": {"3.jpg": "a"}}


def test_splits_that_count_their_classes_from_0_and_from_1_are_refused(tmp_path):
    for split, first in {"train": 0, "val": 1}.items():
        rows = {f"{split}{row}.jpg": row % 20 + first for row in range(60)}
        write(tmp_path, *rows)
        (tmp_path / f"{split}.txt").write_text("".join(f"{path} {label}\n" for path, label in rows.items()))
    with pytest.raises(InputError, match="from 0, and the other from 1"):
        scanned(tmp_path)


def test_the_image_folder_finds_paths_from_another_machine(tmp_path):
    write(tmp_path, "img/1.jpg", "img/2.jpg")
    (tmp_path / "a.csv").write_text("path,label\nC:\\pets\\1.png,a\n/home/pets/2.jpg,b\n")
    assert labels(scanned(tmp_path, image_folder="img")) == {"train": {"img/1.jpg": "a", "img/2.jpg": "b"}}
