"""Thousands of runs at once. A record is large, so its digest is cached in NIGHTTRAIN_HOME, in a file for each run.

A digest is used only while the run's files are as they were when it was made. Whatever goes wrong with the cache only
costs time: zlib notices a file that is damaged or half written.
"""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pyarrow import fs

from nighttrain.common.home import home
from nighttrain.results.attempts import run_folder
from nighttrain.results.digest import Digest
from nighttrain.results.history import History, RunEntry
from nighttrain.results.series import short_digest
from nighttrain.storage import make_folder

FORMAT = 4
"""Raise it when a digest's fields, or what makes a series, change."""


def digests(history: History, runs: Sequence[RunEntry]) -> Iterator[Digest]:
    """In the order of `runs`, without the damaged."""
    folder = home() / "cache" / f"history-{FORMAT}-{short_digest(f'{history.storage.s3_endpoint} {history.storage}')}"
    with contextlib.suppress(OSError):
        make_folder(folder)
    return filter(None, history.map(partial(_digest, history, folder), [run.run_id for run in runs]))


def _digest(history: History, folder: Path, run_id: str) -> Digest | None:
    stamp = None
    with contextlib.suppress(OSError, zlib.error, ValueError):
        stamp = _stamp(history, run_id)
        made_from, text, columns, values = zlib.decompress((folder / run_id).read_bytes()).split(b"\n", 3)
        if made_from == stamp:
            return Digest.model_validate_json(text).model_copy(update={"columns": columns, "values": values})
    digest = Digest.read(history, run_id)
    if digest and stamp:
        parts = [stamp, digest.model_dump_json().encode(), digest.columns, digest.values]
        with contextlib.suppress(OSError):
            (folder / run_id).write_bytes(zlib.compress(b"\n".join(parts)))
    return digest


def _stamp(history: History, run_id: str) -> bytes:
    """Changes whenever the run's record would. On S3 it takes one request."""
    attempts = run_folder(history.storage, run_id) / "attempts"
    listed = history.storage.filesystem.get_file_info(fs.FileSelector(attempts.path, recursive=True))
    return short_digest(repr(sorted((file.path, file.size, file.mtime_ns) for file in listed if file.is_file))).encode()
