"""Goes through one WebDataset shard, and notes where each sample's image lies and what its label is."""

import contextlib
import gzip
import io
import json
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from nighttrain.errors import InputError
from nighttrain.ingest.sources import columns
from nighttrain.ingest.sources.names import class_name, displayed, is_clutter, is_image, openable, some, storable
from nighttrain.ingest.sources.s3_file import S3Stream
from nighttrain.ingest.sources.s3_reader import S3Reader
from nighttrain.ingest.sources.settings import SplitSettings
from nighttrain.ingest.sources.unreadable import UnreadableFile, unreadable_or_outage

SCHEMA = pa.schema({"member": pa.string(), "label": pa.string(), "start": pa.int64(), "size": pa.int64()})
"""`start` and `size` are of the image, within the uncompressed tar. A sample without one has -1 for both."""
DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)

_MOST_PADDING = 128 << 10
_MOST_LABEL_BYTES = 16 << 20
_MEMBER = re.compile(r"(?s)((?:.*/)?[^./]+)\.([^/]*)")  # a sample's key ends at the first dot of the file's name


@dataclass(frozen=True)
class ShardIndex:
    samples: pa.Table
    is_compressed: bool
    is_whole: bool = True


@dataclass
class _Sample:
    images: list[tarfile.TarInfo] = field(default_factory=list)
    labels: dict[str, str | None] = field(default_factory=dict)
    """By the extension of the member that holds it."""


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from error


@contextlib.contextmanager
def open_tar(url: str, reader: S3Reader) -> Iterator[tuple[tarfile.TarFile, bool]]:
    """And whether it is compressed, which its name does not always say."""
    is_s3 = url.startswith("s3://")
    file: IO[bytes] = io.BufferedReader(S3Stream(url, reader)) if is_s3 else Path(openable(url)).open("rb")  # noqa: SIM115
    with file, tarfile.open(fileobj=file, tarinfo=_StrictHeader) as tar:
        yield tar, tar.fileobj is not file


def index_shard(
    url: str, size: int, settings: SplitSettings, reader: S3Reader, most_bytes: int | None = None
) -> ShardIndex:
    """Raises InputError, with the shard's name, unless all of it is sound; or all of its first `most_bytes`."""
    samples: dict[str, _Sample] = {}
    wanted = _label_extensions(settings)
    try:
        with open_tar(url, reader) as (tar, is_compressed):
            if not is_compressed and size % tarfile.BLOCKSIZE:
                raise tarfile.ReadError(f"it ends within a block, at byte {size:,}")
            is_whole = True
            for member in tar:
                if most_bytes and member.offset > most_bytes and len(samples) > 1:
                    samples.popitem()  # it may lack members
                    is_whole = False
                    break
                named = _MEMBER.fullmatch(member.name)
                if not member.isfile() or not named or any(map(_is_hidden, member.name.split("/"))):
                    continue
                key, extension = named[1], named[2].lower()
                if extension in wanted and member.size <= _MOST_LABEL_BYTES:
                    text = tar.extractfile(member).read()  # type: ignore[union-attr]
                    label = _label(text, extension, settings, f"{member.name} in {url}")
                    samples.setdefault(key, _Sample()).labels[extension] = label
                elif extension == settings.image_column.lower() if settings.image_column else is_image(member.name):
                    samples.setdefault(key, _Sample()).images.append(member)
            if is_whole:  # this also makes gzip compare its checksum
                rest = tar.fileobj.read(_MOST_PADDING)
                if any(rest) or len(rest) == _MOST_PADDING:
                    raise tarfile.ReadError(f"it goes on after an end marker at byte {tar.offset:,}")
    except DAMAGE as error:
        reason = "it does not begin as a tar file does" if "\n" in str(error) else str(error)
        raise InputError(
            f"data.path: the shard {displayed(url)} is truncated or damaged ({reason}). "
            "Fetch it again, or leave it out with a pattern."
        ) from error
    except (UnreadableFile, OSError) as error:
        reason = unreadable_or_outage(error, url).reason if isinstance(error, OSError) else str(error)
        raise InputError(f"data.path: the shard {displayed(url)} cannot be read: {reason}.") from error
    rows = [_row(key, sample, wanted, url) for key, sample in samples.items()]
    return ShardIndex(pa.Table.from_pylist(rows, SCHEMA), is_compressed, is_whole)


def _is_hidden(name: str) -> bool:
    return name not in (".", "..") and is_clutter(name)


def _label_extensions(settings: SplitSettings) -> list[str]:
    """The first that a sample has gives its label."""
    if settings.label_suffix:
        return [settings.label_suffix.lstrip(".").lower()]
    return ["json"] if settings.label_column else ["cls", "json"]


def _label(data: bytes, extension: str, settings: SplitSettings, where: str) -> str | None:
    value: Any = data.decode("utf-8-sig", "surrogateescape")
    if extension.endswith("json"):
        try:
            value = _field(json.loads(data), settings.label_column)
        except (ValueError, RecursionError) as error:
            raise InputError(f"data.path: {displayed(where)} is not JSON: {error}.") from error
        if isinstance(value, list | dict) or (isinstance(value, float) and value % 1 > 0):
            if not settings.label_column:  # boxes or scores, say, and the .cls beside it may be the label
                return None
            raise InputError(
                f"data.path: the label of {displayed(where)} is {value!r:.80}, and a class is one name or whole "
                "number. Set data.label_column to another field."
            )
    text = "" if value is None else columns.whole_number(class_name(str(value)))
    return None if text in columns.NO_VALUE else text


def _field(record: Any, path: str | None) -> Any:
    """`path` may have dots, for a field within a field. Without one, the field has a usual name for a label."""
    if not isinstance(record, dict):
        return None if path else record
    if path is None:
        usual = sorted(filter(columns.is_usual_label, record), key=lambda name: (name != "label", name))
        return record[usual[0]] if usual else None
    if path in record:
        return record[path]
    outer, _, inner = path.partition(".")
    return _field(record.get(outer), inner) if inner else None


def _row(key: str, sample: _Sample, extensions: list[str], url: str) -> dict[str, Any]:
    if len(sample.images) > 1:
        raise InputError(
            f"data.path: in {displayed(url)}, the sample {displayed(key)} has several images "
            f"({some((image.name for image in sample.images), 3)}). Set data.image_column to the extension of one, "
            "such as jpg. If this is a plain archive of images, unpack it first."
        )
    label = next((sample.labels[one] for one in extensions if sample.labels.get(one) is not None), None)
    if not sample.images:
        return {"member": storable(key), "label": label, "start": -1, "size": -1}
    [image] = sample.images
    return {"member": storable(image.name), "label": label, "start": image.offset_data, "size": image.size}
