"""The peers that read from a bucket, with the transform, batch size and normaliser of those in `ingest_peers`.

    python -m benchmarks.bucket_peers NAME URI --rows 6000

prints one line of JSON with the steady-state rows/s. AWS_ENDPOINT_URL names the server. They need the `peers` extra.
Each has the number of workers that was fastest on two cores, among the powers of two.
"""

import argparse
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import boto3
import torch
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.ingest_peers import BATCH, WARM_UP_BATCHES, normalised, steady_rate, transformed

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

Peer = Callable[[str, int, int], Any]
"""From the data's URI, the number of workers and the batches that will be timed, to batches of uint8."""


def s3torchconnector_files(uri: str, workers: int, batches: int) -> Any:
    """So many workers hold so much ready that a whole epoch is timed, after one that starts them."""
    from s3torchconnector import S3MapDataset

    dataset = S3MapDataset.from_objects(urls(uri), transform=lambda file: transformed(file.read()), **_connector())
    order: list[int] = []
    loader = DataLoader(dataset, BATCH, sampler=order, num_workers=workers, persistent_workers=True)
    for count in (max(workers, WARM_UP_BATCHES), batches):
        order[:] = RandomSampler(dataset, num_samples=count * BATCH)
        yield from loader


def litdata_files(uri: str, workers: int, batches: int) -> Any:
    from litdata import StreamingRawDataset
    from litdata.raw.indexer import FileIndexer, FileMetadata

    class Listed(FileIndexer):
        """Its own would upload an index to the bucket."""

        def build_or_load_index(self, *_: Any) -> list[Any]:
            return [FileMetadata(url, size) for url, size in sizes(uri).items()] * 100

    _let_litdata_use_http()
    dataset = StreamingRawDataset(uri, tempfile.mkdtemp(), Listed(), transform=transformed)
    return DataLoader(dataset, BATCH, num_workers=workers)


def webdataset_shards(uri: str, workers: int, batches: int) -> Any:
    import webdataset

    client = boto3.client("s3")
    places = [url.removeprefix("s3://").split("/", 1) for url in urls(uri)]
    signed = [client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}) for bucket, key in places]
    samples = webdataset.WebDataset(signed, resampled=True, shardshuffle=False).shuffle(1000, initial=100)
    batches = samples.map(lambda sample: transformed(sample["jpg"])).batched(BATCH, collation_fn=torch.stack)
    return webdataset.WebLoader(batches, batch_size=None, num_workers=workers)


def s3torchconnector_shards(uri: str, workers: int, batches: int) -> Any:
    from s3torchconnector import S3IterableDataset
    from webdataset.tariterators import tar_file_iterator

    shards = S3IterableDataset.from_objects(urls(uri) * 100, enable_sharding=True, **_connector())

    class Images(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[torch.Tensor]:
            for shard in shards:
                members = tar_file_iterator(shard, select_files=lambda name: name.endswith(".jpg"))
                yield from (transformed(member["data"]) for member in members)

    return DataLoader(Images(), BATCH, num_workers=workers)


def litdata_shards(uri: str, workers: int, batches: int) -> Any:
    """In its own format, beside the shards. It keeps what it downloads, so it can be timed for only one epoch."""
    from litdata import StreamingDataLoader, StreamingDataset

    _let_litdata_use_http()
    with tempfile.TemporaryDirectory() as cache:
        dataset = StreamingDataset(f"{uri}-litdata", cache, shuffle=True, transform=lambda row: transformed(row["jpg"]))
        yield from StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers)


PEERS: dict[str, tuple[Peer, int]] = {
    "s3torchconnector-files": (s3torchconnector_files, 64),
    "litdata-files": (litdata_files, 8),
    "webdataset-shards": (webdataset_shards, 2),
    "s3torchconnector-shards": (s3torchconnector_shards, 4),
    "litdata-shards": (litdata_shards, 2),
}


def write_litdata(folder: Path, rows: list[dict[str, Any]]) -> None:
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes="64MB")
    for number, row in enumerate(rows):
        cache[number] = {"jpg": row["jpg"], "cls": row["cls"]}
    cache.done()
    cache.merge()


def sizes(uri: str) -> dict[str, int]:
    bucket, prefix = uri.removeprefix("s3://").split("/", 1)
    pages = boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{prefix}/")
    return {f"s3://{bucket}/{item['Key']}": item["Size"] for page in pages for item in page["Contents"]}


def urls(uri: str) -> list[str]:
    return list(sizes(uri))


def _let_litdata_use_http() -> None:
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for that


def _connector() -> dict[str, Any]:
    from s3torchconnector import S3ClientConfig

    config = S3ClientConfig(force_path_style=True)
    return {"region": "us-east-1", "endpoint": os.environ["AWS_ENDPOINT_URL"], "s3client_config": config}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("uri")
    parser.add_argument("--rows", type=int, default=6144)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores hide the latency
    torch.set_num_threads(1)
    peer, workers = PEERS[arguments.name]
    workers = arguments.workers or workers
    batches = arguments.rows // BATCH
    rate = steady_rate(normalised(peer(arguments.uri, workers, batches)), batches, max(workers, WARM_UP_BATCHES))
    print(json.dumps({"name": arguments.name, "rows_per_s": round(rate, 1)}))


if __name__ == "__main__":
    main()
