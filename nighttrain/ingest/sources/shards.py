"""Which Parquet files or tar shards of a folder are its data: not those that an earlier export left behind."""

import json
import re
from collections import defaultdict
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.listing import Listing, joined
from nighttrain.ingest.sources.names import some, split_in_name
from nighttrain.storage import Location

_SHARD = re.compile(r"(?P<folder>(.*/)?)(?P<stem>[^/]*?)(?P<number>\d+)-of-(?P<total>\d+)[^/]*")
_CHOOSE = "choose each split's files with a pattern, as in data.train="


def current_files(listing: Listing, names: list[str]) -> list[str]:
    """Files that were chosen by name need not be a whole export."""
    if not names:
        return []
    root = f"{listing.root}/"
    folders = {f"{root}{folder}/" for name in names for folder in PurePosixPath(name).parents[:-1]}
    # A table's log lies above its partitions, even if only one of those was asked for.
    for table in {re.sub(r"([^/]*=[^/]*/)+$", "", folder) for folder in folders | {root}}:
        if log := joined(listing.root, f"{table}_delta_log").children():
            kept = {(table + name).removeprefix(root) for name in _delta_files(log) if (table + name).startswith(root)}
            if not listing.is_chosen and (missing := sorted(kept - set(names))):
                raise InputError(f"data.path: {listing.root} lacks {some(missing)}, which its _delta_log names.")
            names = [name for name in names if name in kept or not (root + name).startswith(table)]
    exports = defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        exports[split_in_name(shard[0]), shard["stem"], *re.findall(r"[^/]*=[^/]*", shard["folder"])].append(shard)
    for shards in exports.values():
        kinds = {f"{shard['folder']}{shard['stem']}*-of-{shard['total']}" for shard in shards}
        kinds |= {f"{shards[0]['folder']}{shards[0]['stem'][:-1]}.parquet"}.intersection(names)
        where, total = f"data.path: {listing.root} has {some(sorted(kinds))}", int(shards[0]["total"])
        if len(kinds) > 1 or len({shard["number"] for shard in shards}) < len(shards):
            raise InputError(f"{where}, which come from several exports. Keep one export, or {_CHOOSE}{max(kinds)}*")
        if not listing.is_chosen and (lost := total - len(shards)) > 0:
            raise InputError(
                f"{where} with {lost} of the {total} shards missing. Fetch them, or {_CHOOSE}{max(kinds)}*"
            )
    if any(name.endswith(".metadata.json") for name in listing.with_suffix({"json"})):
        raise InputError(
            f"data.path: {listing.root} is an Iceberg table, whose folder can also hold files of old snapshots. "
            "Export it as plain Parquet files."
        )
    return names


def _delta_files(log: list[Location]) -> set[str]:
    """Replays the log from its last checkpoint, which holds the actions of all commits before it."""
    files: set[str] = set()
    versions = {file: int(file.name[:20]) for file in log if re.fullmatch(r"\d{20}\.(json|checkpoint.*)", file.name)}
    start = max((version for file, version in versions.items() if "checkpoint" in file.name), default=0)
    try:
        if lost := set(range(start, max(versions.values()) + 1)) - set(versions.values()):
            raise ValueError(f"its commit {min(lost)} is missing")
        for file in [file for file, version in versions.items() if version >= start]:
            if file.name.endswith(".json"):
                actions = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
            else:
                actions = pq.ParquetFile(pa.BufferReader(file.read_bytes())).read().to_pylist()
            if any(action.get("sidecar") or (action.get("add") or {}).get("deletionVector") for action in actions):
                raise ValueError("it uses deletion vectors or sidecar files")
            files -= {unquote(action["remove"]["path"]) for action in actions if action.get("remove")}
            files |= {unquote(action["add"]["path"]) for action in actions if action.get("add")}
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f"data.path: the Delta log that starts with {log[0]} cannot be replayed: {error}. "
            "Export the table as plain Parquet files."
        ) from error
    return files
