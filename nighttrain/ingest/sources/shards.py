"""Which Parquet files of a folder are its data: not those that an overwrite or an earlier export left behind."""

import json
import re
from collections import defaultdict
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nighttrain.errors import InputError
from nighttrain.ingest.sources.listing import Listing
from nighttrain.ingest.sources.names import some
from nighttrain.storage import Location

_SHARD = re.compile(r"(.*?)(\d+)-of-(\d+)[^/]*")
_CHOOSE = "choose the files with a pattern, such as data.train=train-*-of-00002.parquet."


def current_files(listing: Listing, names: list[str]) -> list[str]:
    """Files that were chosen by name need not be a whole export."""
    for folder in {re.sub(r"[^/]*=.*|[^/]*$", "", name) for name in names} | {""} if names else []:
        if log := (listing.root / f"{folder}_delta_log").children():
            current = {folder + name for name in _delta_files(log)}
            if not listing.is_chosen and (missing := sorted(current - set(names))):
                raise InputError(f"data.path: {listing.root} lacks {some(missing)}, which its _delta_log names.")
            names = [name for name in names if name in current or not name.startswith(folder)]
    exports: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        exports[shard[1]].append((int(shard[2]), int(shard[3])))
    for prefix, shards in exports.items():
        where, totals = f"data.path: in {listing.root}, {prefix}*", sorted({total for _, total in shards})
        if len(totals) > 1 or len(set(shards)) < len(shards):
            counts = some(f"of-{total:05}" for total in totals)
            raise InputError(f"{where} are shards of several exports ({counts}). Delete the old ones, or {_CHOOSE}")
        if not listing.is_chosen and (lost := totals[0] - len(shards)) > 0:
            raise InputError(f"{where} has {lost} of the {totals[0]} shards missing. Fetch them, or {_CHOOSE}")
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
