"""Thousands of runs at once. A record is large, so what lists and exports need of it is cached in NIGHTTRAIN_HOME.

A digest is used only while the run's files are as they were when it was made. The cache may be deleted at any time.
"""

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from nighttrain.errors import InfrastructureError
from nighttrain.home import home
from nighttrain.results.attempts import run_folder
from nighttrain.results.digest import Digest
from nighttrain.results.history import History, Listed
from nighttrain.results.series import short_digest
from nighttrain.storage import Location

FORMAT = 3
"""Raise it when a digest's fields, or what makes a series, change."""
RUNS_PER_COMMIT = 256
TABLES = """
    CREATE TABLE IF NOT EXISTS runs (run_id TEXT PRIMARY KEY, files TEXT, digest TEXT, layout TEXT, numbers BLOB);
    CREATE TABLE IF NOT EXISTS layouts (id TEXT PRIMARY KEY, columns BLOB);
"""


def digests(history: History, runs: Sequence[Listed]) -> Iterator[Digest]:
    """In the order of `runs`, without the damaged."""
    with contextlib.closing(_Cache(history.storage)) as cache:
        for first in range(0, len(runs), RUNS_PER_COMMIT):
            ids = [run.run_id for run in runs[first : first + RUNS_PER_COMMIT]]
            files = dict(zip(ids, history.map(lambda run_id: _files(history.storage, run_id), ids), strict=True))
            found = {run_id: digest for run_id in ids if (digest := cache.get(run_id, files[run_id]))}
            unknown = [run_id for run_id in ids if run_id not in found]
            read = zip(unknown, history.map(partial(Digest.read, history), unknown), strict=True)
            made = {run_id: digest for run_id, digest in read if digest}
            cache.put([(run_id, files[run_id], digest) for run_id, digest in made.items()])
            found |= made
            yield from (found[run_id] for run_id in ids if run_id in found)


def _files(storage: Location, run_id: str) -> str:
    """Changes whenever the run's record would. On S3 it takes one request."""
    attempts = run_folder(storage, run_id) / "attempts"
    try:
        if storage.is_s3:
            from pyarrow import fs

            listed = storage.filesystem.get_file_info(fs.FileSelector(attempts.path, True, recursive=True))
            found = [(file.path, file.size, file.mtime_ns) for file in listed if file.is_file]
        else:
            found = [stamp for attempt in os.scandir(attempts.path) for stamp in _stamps(attempt.path)]
    except OSError as error:
        if storage.is_s3:
            raise InfrastructureError(f"could not list {attempts}: {error}") from error
        return ""
    return short_digest(repr(sorted(found)))


def _stamps(folder: str) -> list[tuple[str, int, int]]:
    """A stage that is written changes the time of its folder."""
    return [(entry.path, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in os.scandir(folder)]


def _with_checksum(files: str, text: str, digest: Digest) -> str:
    """SQLite does not notice a damaged cell."""
    return f"{files} {zlib.crc32(text.encode() + digest.columns + digest.values)}"


class _Cache:
    """Whatever goes wrong with it only costs time."""

    def __init__(self, storage: Location) -> None:
        self._file = home() / "cache" / f"history-{FORMAT}-{short_digest(f'{storage.s3_endpoint} {storage}')}.sqlite"
        try:
            self._open(self._file)
        except (OSError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError:  # damaged, not merely busy: the next command starts anew
                self._file.unlink(missing_ok=True)
            self._open(None)

    def _open(self, file: Path | None) -> None:
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(file or ":memory:", timeout=10)
        self._database.executescript(TABLES)
        self._layouts: dict[str, bytes] = dict(self._database.execute("SELECT id, columns FROM layouts"))

    def get(self, run_id: str, files: str) -> Digest | None:
        query = "SELECT files, digest, layout, numbers FROM runs WHERE run_id = ?"
        with contextlib.suppress(sqlite3.Error, ValueError, KeyError, TypeError):
            if files and (row := self._database.execute(query, (run_id,)).fetchone()):
                stamp, text, layout, numbers = row
                digest = Digest.model_validate_json(text)
                digest.columns, digest.values = self._layouts[layout], numbers
                return digest if stamp == _with_checksum(files, text, digest) else None
        return None

    def put(self, made: list[tuple[str, str, Digest]]) -> None:
        ids = {columns: short_digest(columns.decode()) for columns in {digest.columns for _, _, digest in made}}
        self._layouts |= {layout: columns for columns, layout in ids.items()}
        rows = []
        for run_id, files, digest in made:
            text = digest.model_dump_json()
            rows.append((run_id, _with_checksum(files, text, digest), text, ids[digest.columns], digest.values))
        with contextlib.suppress(sqlite3.Error), self._database as database:
            database.executemany("INSERT OR REPLACE INTO layouts (columns, id) VALUES (?, ?)", ids.items())
            database.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()
