"""Which Parquet files of a folder are its data: not those that an overwrite or an earlier export left behind."""

import json
import re
from collections import defaultdict
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.listing import Listing
from nighttrain.ingest.sources.names import some, split_in_name
from nighttrain.storage import Location

_SHARD = re.compile(r"(?P<folder>(.*/)?)(?P<stem>[^/]*?)(?P<number>\d+)-of-(?P<total>\d+)[^/]*")
_CHOOSE = "choose the files with a pattern, such as data.train=train-*-of-00002.parquet."


def current_files(listing: Listing, names: list[str]) -> list[str]:
    """Files that were chosen by name need not be a whole export."""
    for folder in {re.sub(r"[^/]*=.*|[^/]*$", "", name) for name in names} | {""} if names else []:
        if log := (listing.root / f"{folder}_delta_log").children():
            current = {folder + name for name in _delta_files(log)}
            if not listing.is_chosen and (missing := sorted(current - set(names))):
                raise InputError(f"data.path: {listing.root} lacks {some(missing)}, which its _delta_log names.")
            names = [name for name in names if name in current or not name.startswith(folder)]
    exports = defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        exports[split_in_name(shard[0]), shard["stem"], *re.findall(r"[^/]*=[^/]*", shard["folder"])].append(shard)
    for shards in exports.values():
        kinds = {f"{shard['folder']}{shard['stem']}*-of-{shard['total']}" for shard in shards}
        kinds |= {f"{shards[0]['folder']}{shards[0]['stem'][:-1]}.parquet"}.intersection(names)
        where, total = f"data.path: {listing.root} has {some(sorted(kinds))}", int(shards[0]["total"])
        if len(kinds) > 1 or len({shard["number"] for shard in shards}) < len(shards):
            raise InputError(f"{where}, which are of several exports. Keep one, or {_CHOOSE}")
        if not listing.is_chosen and (lost := total - len(shards)) > 0:
            raise InputError(f"{where} with {lost} of the {total} shards missing. Fetch them, or {_CHOOSE}")
    if names and any(name.endswith(".metadata.json") for name in listing.with_suffix({"json"})):
        raise InputError(f"data.path: {listing.root} is an Iceberg table, with its old files. Export it, or {_CHOOSE}")
    return names


def _delta_files(log: list[Location]) -> set[str]:
    """Replays the log. Where its first commits were cleaned up, a checkpoint holds their actions."""
    files: set[str] = set()
    entries = [file for file in log if re.fullmatch(r"\d{20}\.(json|checkpoint.*)", file.name)]
    try:
        if not any(file.name == f"{0:020}.json" or "checkpoint" in file.name for file in entries):
            raise ValueError("its first commit is missing")
        for file in entries:
            if file.name.endswith(".json"):
                actions = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
            else:
                actions = pq.ParquetFile(pa.BufferReader(file.read_bytes())).read().to_pylist()
            if any(action.get("sidecar") or (action.get("add") or {}).get("deletionVector") for action in actions):
                raise ValueError("it uses deletion vectors or sidecar files")
            files -= {unquote(action["remove"]["path"]) for action in actions if action.get("remove")}
            files |= {unquote(action["add"]["path"]) for action in actions if action.get("add")}
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"data.path: the log with {log[0]} cannot be followed: {error}. Export the table.") from error
    return files
