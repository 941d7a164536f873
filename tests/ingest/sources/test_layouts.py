"""A known data set in a random ordinary layout is read exactly or refused, and is read exactly once it is stated."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from nighttrain.errors import InputError
from tests.ingest.sources.samples import labels, scanned, write_parquet, write_table

SEEDS = 60
CLASSES = [
    ["ant", "bee", "fly"],
    ["0", "1"],
    ["1", "2", "10"],
    ["n01440764", "n01443537", "n01484850"],
    ["bus", "car", "tram"],
    ["tabby cat", "crème brûlée"],
]
SPLIT_NAMES = [
    {"train": "train"},
    {"train": "train", "val": "val"},
    {"train": "Training", "val": "Validation"},
    {"train": "train2017", "val": "val2017"},
    {"train": "train", "val": "valid", "test": "test"},
]


@dataclass
class DataSet:
    root: Path
    random: random.Random
    names: dict[str, str]
    """What each split is called."""
    splits: dict[str, dict[str, str]]
    """Each image's id, which is also its content, and its class."""
    has_spare_column: bool

    def put(self, folder, image):
        path = Path(folder, f"{image}.jpg")
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(image)
        return path

    def table(self, name, columns):
        """In any of the usual formats. Returns the file's name."""
        if self.has_spare_column:
            columns = columns | {"site": [self.random.choice(["north", "south"]) for _ in next(iter(columns.values()))]}
        name += (ending := self.random.choice([".csv", ".csv", ".tsv", ".jsonl", ".parquet"]))
        rows = list(zip(*columns.values(), strict=True))
        if ending == ".parquet":
            write_parquet(self.root, name, columns)
        elif ending == ".jsonl":
            (self.root / name).write_text("\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows))
        else:
            separator = "\t" if ending == ".tsv" else self.random.choice(",;")
            write_table(self.root / name, ",".join(columns), rows, separator)
        return name

    def column_names(self):
        image = self.random.choice(["path", "file_name", "Image", "image_id", "id", "scan"])
        return image, self.random.choice(["label", "Class", "category", "target", "diagnosis"])

    def cells(self, folder, images):
        """Stores the images, and names them in one of the usual ways."""
        spell = self.random.choice([str, lambda path: f"./{path}", lambda path: path.name, lambda path: path.stem])
        return [spell(self.put(folder, image)) for image in images]


def class_folders(data):
    wrapper, inner = data.random.choice(["", "pets", "archive/v2"]), data.random.choice(["", "images"])
    for split, rows in data.splits.items():
        for image, label in rows.items():
            data.put(Path(wrapper, data.names[split], label, inner), image)
    return {split: str(Path(wrapper, name)) for split, name in data.names.items()}


def splits_inside_classes(data):
    for split, rows in data.splits.items():
        for image, label in rows.items():
            data.put(Path(label, data.names[split]), image)
    return {split: {"path": f"*/{name}/*", "label_pattern": "([^/]+)/"} for split, name in data.names.items()}


def labels_in_file_names(data):
    for split, rows in data.splits.items():
        for image, label in rows.items():
            path = data.root / data.put(data.names[split], image)
            path.rename(path.with_name(f"{label}.{path.name}"))
    return data.names | {"label_pattern": r"([^/.]+)\.[^/]*$"}


def a_table_for_each_split(data):
    (image, label), stated = data.column_names(), {}
    for split, rows in data.splits.items():
        folder = data.random.choice(["images", f"{data.names[split]}_images"])
        stated[split] = data.table(data.names[split], {image: data.cells(folder, rows), label: list(rows.values())})
    return stated | {"image_column": image, "label_column": label}


def a_split_column(data):
    (image, label), column = data.column_names(), data.random.choice(["split", "Usage", "subset", "group"])
    rows = [(name, kind, data.names[split]) for split, its in data.splits.items() for name, kind in its.items()]
    data.random.shuffle(rows)
    images, classes, splits = map(list, zip(*rows, strict=True))
    data.table("labels", {image: data.cells("images", images), label: classes, column: splits})
    return {"image_column": image, "label_column": label, "split_column": column, "split_values": data.names}


def one_hot_columns(data):
    classes, stated = sorted(set(data.splits["train"].values())), {}
    for split, rows in data.splits.items():
        marks = {name: [float(label == name) for label in rows.values()] for name in classes}
        stated[split] = data.table(data.names[split], {"image": data.cells("images", rows)} | marks)
    return stated | {"label_columns": classes}


def list_files(data):
    for split, rows in data.splits.items():
        lines = [(data.put("images", image), label) for image, label in rows.items()]
        write_table(data.root / f"{data.names[split]}.txt", None, lines, "\t" if " " in lines[0][1] else " ")
    return {split: f"{name}.txt" for split, name in data.names.items()}


def class_folders_and_flat_splits_with_tables(data):
    for image, label in data.splits["train"].items():
        data.put(Path(data.names["train"], label), image)
    (image, label), stated = data.column_names(), {"train": {"path": data.names["train"], "layout": "folders"}}
    for split, rows in list(data.splits.items())[1:]:
        name = data.table(data.names[split], {image: data.cells(data.names[split], rows), label: list(rows.values())})
        stated[split] = {"path": name, "image_column": image, "label_column": label}
    return stated


def numbered_parts_with_a_table(data):
    (image, label), stated = data.column_names(), {}
    for split, rows in data.splits.items():
        names = [data.put(f"images_part_{number % 2}", name).stem for number, name in enumerate(rows)]
        stated[split] = data.table(f"{data.names[split]}_metadata", {image: names, label: list(rows.values())})
    return stated | {"image_column": image, "label_column": label}


def parquet_shards(data):
    pattern = data.random.choice(["data/{}-{:05}-of-00002.parquet", "{}/{:04}.parquet"])
    label = data.column_names()[1]
    for split, rows in data.splits.items():
        for shard in range(2):
            images = [{"bytes": image.encode(), "path": None} for image in list(rows)[shard::2]]
            columns = {"image": images, label: list(rows.values())[shard::2]}
            write_parquet(data.root, pattern.format(data.names[split], shard), columns)
    return {split: pattern.partition("{:")[0].format(name) + "*" for split, name in data.names.items()}


LAYOUTS = [
    class_folders,
    splits_inside_classes,
    labels_in_file_names,
    a_table_for_each_split,
    a_split_column,
    one_hot_columns,
    list_files,
    class_folders_and_flat_splits_with_tables,
    numbered_parts_with_a_table,
    parquet_shards,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_known_data_set_is_read_exactly_or_refused(tmp_path, layout):
    for seed in range(SEEDS):
        draw = random.Random(f"{layout.__name__} {seed}")
        classes, names = draw.choice(CLASSES), draw.choice(SPLIT_NAMES)
        ids = (f"IMG_{number:04}" for number in draw.sample(range(10_000), 100))
        splits = {split: {next(ids): label for label in classes * draw.randint(3, 8)} for split in names}
        (root := tmp_path / str(seed)).mkdir()
        stated = layout(DataSet(root, draw, names, splits, has_spare_column=draw.random() < 0.4))

        assert labels(scanned(root, **stated)) == splits, seed
        try:
            recognised = scanned(root)
        except InputError as refusal:
            assert "data." in str(refusal).removeprefix("data.path"), seed  # noqa: PT017
        else:
            is_unlabelled = layout is labels_in_file_names and len(recognised.classes) == 1  # training refuses that
            assert labels(recognised) == splits or is_unlabelled, seed
