"""Finds a data set's WebDataset shards, and keeps the index of each, so that a shard is gone through only once."""

import hashlib
import os
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from nighttrain.errors import InputError
from nighttrain.ingest.sources.index import Part, rows_of_files, without_minus_one
from nighttrain.ingest.sources.listing import Listing, parent
from nighttrain.ingest.sources.names import SHARD, class_name, displayed, found_in, some, split_in_name, storable
from nighttrain.ingest.sources.s3_reader import S3Reader
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.shards import current_files
from nighttrain.ingest.sources.tar_index import SCHEMA, ShardIndex, index_shard
from nighttrain.ingest.sources.threads import map_ahead
from nighttrain.storage import Location, retry

IN_SHARDS = "tar shards"
"""Stands for the image column of their parts."""
SAMPLE_BYTES = 16 << 20
_INDEX_VERSION = 1
_THREADS = 8
_MOST_SUSPECTS = 3


class Shard(BaseModel):
    file: Location
    size: int
    version: str
    """Its ETag, or when it was last written."""
    split: str
    settings: SplitSettings
    """Those that its index depends on."""

    def index(self, most_bytes: int | None = None) -> ShardIndex:
        return index_shard(self.file.uri, self.size, self.settings, S3Reader(self.file.endpoint), most_bytes)


@dataclass(frozen=True)
class IndexStore:
    """One file for each shard, which is written again if the shard has changed."""

    folder: Location

    def save(self, shard: Shard, index: ShardIndex) -> None:
        about = {"of": self._stamp(shard), "compressed": str(index.is_compressed)}
        buffer = pa.BufferOutputStream()
        pq.write_table(index.samples.replace_schema_metadata(about), buffer, compression="zstd")
        (self.folder / self._name(shard)).write_bytes(buffer.getvalue().to_pybytes())

    def load(self, shards: list[Shard]) -> list[ShardIndex | None]:
        stored = {file.name: file for file in self.folder.children()}

        def load_one(shard: Shard) -> ShardIndex | None:
            try:
                table = pq.ParquetFile(pa.BufferReader(retry(stored[self._name(shard)].read_bytes))).read()
                about = table.schema.metadata or {}
                if about[b"of"].decode() == self._stamp(shard):
                    return ShardIndex(table.replace_schema_metadata(), about[b"compressed"] == b"True")
            except (KeyError, OSError, pa.ArrowInvalid):  # missing or damaged: the shard is indexed again
                pass
            return None

        return list(map_ahead(load_one, shards, 4 * _THREADS))

    def _name(self, shard: Shard) -> str:
        identity = shard.model_dump_json(include={"file", "settings"}, exclude_defaults=True)
        return f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.parquet"

    def _stamp(self, shard: Shard) -> str:
        return f"{_INDEX_VERSION} {shard.size} {shard.version}"


def shard_names(listing: Listing) -> list[str]:
    return [name for name in listing.with_suffix(listing.others) if SHARD.search(name)]


def read_shards(listing: Listing, settings: SplitSettings, stated: str | None, store: IndexStore | None) -> list[Part]:
    """Without a store, all shards are read now. With one, those that it lacks are only sampled, and left `pending`."""
    names = current_files(listing, shard_names(listing))
    if twice := [stem for stem, times in Counter(SHARD.sub("", name) for name in names).items() if times > 1]:
        raise InputError(
            f"data.path: {listing.root} has {some(twice)} twice, compressed and not. "
            "Choose one kind with a pattern, such as data.path=FOLDER/*.tar."
        )
    shards = _described(listing, names, settings, stated)
    indexes = _sampled(shards, store) if store else list(map_ahead(Shard.index, shards, _THREADS))
    parts = [_part(*found, settings) for found in zip(names, shards, indexes, strict=True)]
    rows = pa.concat_tables(part.rows for part in parts)
    if not (images := rows.filter(pc.field("start") >= 0)):
        wanted = f".{settings.image_column} files" if settings.image_column else "images"
        raise InputError(f"data.path: the tar files of {listing.root} hold no {wanted}.")
    is_stated = settings.label_column or settings.label_suffix or settings.label_pattern
    if rows["label"].null_count == len(rows):
        if is_stated:
            raise InputError(
                f"data.path: no sample of {listing.root}, such as {displayed(images['member'][0].as_py())}, has the "
                f"label {is_stated}. Correct data.label_column, data.label_suffix or data.label_pattern."
            )
        _refuse_plain_archives(listing, images)
        parts = [part.with_column("label", [class_name(listing.root.name)] * len(part.rows)) for part in parts]
    return without_minus_one(parts)


def _described(listing: Listing, names: list[str], settings: SplitSettings, stated: str | None) -> list[Shard]:
    files = [listing.root / storable(name) for name in names]
    if listing.root.is_s3:
        from nighttrain.ingest.sources import s3_listing

        folders = {parent(file) for file in files}
        found = {url: about for folder in folders for url, about in s3_listing.sizes_and_etags(folder).items()}
        versions = [found.get(file.uri, (0, "")) for file in files]
    else:
        versions = [_size_and_time(f"{listing.root}/{name}") for name in names]
    labelling = SplitSettings(**settings.model_dump(include={"image_column", "label_column", "label_suffix"}))
    return [
        Shard(file=file, size=size, version=version, split=split_in_name(name) or stated or "train", settings=labelling)
        for name, file, (size, version) in zip(names, files, versions, strict=True)
    ]


def _size_and_time(path: str) -> tuple[int, str]:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError as error:
        raise InputError(f"data.path: the shard {displayed(path)} cannot be read: {error.strerror}.") from error
    return found.st_size, f"{found.st_mtime_ns} {found.st_ctime_ns}"  # a copy may keep the first, never the second


def _sampled(shards: list[Shard], store: IndexStore) -> list[ShardIndex | None]:
    """The start of one new shard of each split, and of those whose size already shows that they are cut short."""
    indexes = store.load(shards)
    new = [number for number, index in enumerate(indexes) if index is None]
    firsts = {shards[number].split: number for number in reversed(new)}
    is_odd = [not shard.size or (shard.size % 512 and shard.file.name.endswith(".tar")) for shard in shards]
    for number in sorted({*firsts.values(), *[number for number in new if is_odd[number]][:_MOST_SUSPECTS]}):
        indexes[number] = shards[number].index(SAMPLE_BYTES)
    return indexes


def _part(name: str, shard: Shard, index: ShardIndex | None, settings: SplitSettings) -> Part:
    samples = index.samples if index else SCHEMA.empty_table()
    samples = samples.filter((pc.field("start") >= 0) | pc.field("label").is_valid())  # a README is no sample
    labels, rows = samples["label"].to_pylist(), len(samples)
    if pattern := settings.label_pattern:
        paths = [f"{name}/{member}" for member in samples["member"].to_pylist()]
        texts = labels if settings.label_column or settings.label_suffix else paths
        labels = [found_in(text or "", pattern) for text in texts]
    table = rows_of_files(pa.repeat(shard.file.uri, rows), labels, pa.repeat(shard.split, rows))
    table = table.set_column(3, "offset", [np.arange(rows, dtype=np.int32)])
    if index and index.is_compressed:
        table = table.set_column(2, "row_group", [np.zeros(rows, np.int32)])
    for column in ("member", "start", "size"):
        table = table.append_column(column, samples[column])
    part = Part(name, table, settings.label_column, image_column=IN_SHARDS)
    return part if index and index.is_whole else replace(part, pending=[shard])


def _refuse_plain_archives(listing: Listing, images: pa.Table) -> None:
    """Shards without labels are one class. An archive of class folders, or of images and a table, is not."""
    folders = {re.sub("[^/]*$", "", member) for member in images["member"].to_pylist()}
    if len(folders) > 1 and len(folders) > len(pc.unique(images["path"])):
        raise InputError(
            f"data.path: the tar files of {listing.root} have folders ({some(sorted(folders), 3)}), and no .cls or "
            ".json labels. If each image's folder is its class, set data.label_pattern='([^/]+)/[^/]+$'. "
            "Otherwise, unpack them first."
        )
