"""Small data sets to scan. Scanning decodes nothing, so a file's bytes are just its name."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from nighttrain.ingest.sources import DataSettings, scan
from nighttrain.storage import Location


def place_of(root):
    return root if isinstance(root, Location) else Location(uri=str(root))


def write(root, *names):
    for name in names:
        (place_of(root) / name).write_bytes(name.encode(errors="surrogateescape"))


def write_table(file, header, rows, separator=","):
    lines = [header.split(","), *rows] if header else rows
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(separator.join(map(str, line)) + "\n" for line in lines), "utf-8")


def write_parquet(root, name, columns, class_names=None, **options):
    table = pa.table(columns)
    if class_names:
        features = {column: {"_type": "ClassLabel", "names": names} for column, names in class_names.items()}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    (place_of(root) / name).write_bytes(buffer.getvalue())


def scanned(root, **settings):
    place = place_of(root)
    return scan(DataSettings(path=place.uri, endpoint=place.endpoint, **settings))


def labels(catalog):
    """{split: {what a row's bytes say: its class}}, which proves the paths and the labels together."""
    return {
        split: {
            data.decode(): catalog.classes[label] if label >= 0 else None
            for data, label in zip(catalog.source.read(rows), rows["label"].to_pylist(), strict=True)
        }
        for split, rows in catalog.splits.items()
    }


def noted(catalog, text):
    return any(text in note for note in catalog.notes)


def jpeg(size=(32, 24)):
    buffer = io.BytesIO()
    Image.effect_noise(size, 60).convert("RGB").save(buffer, "JPEG")
    return buffer.getvalue()
