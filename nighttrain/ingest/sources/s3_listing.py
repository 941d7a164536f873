"""Lists an S3 prefix, many folders at once: a million keys are a thousand pages."""

import contextlib
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from nighttrain.common import s3
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.storage import Location

_THREADS = 32
_PAGE_KEYS = 1000
_THROTTLED_TRIES = 20
_NO_BUCKET = {"NoSuchBucket", "InvalidBucketName", "ParamValidationError"}
_REFUSALS = {"AccessDenied", "AllAccessDisabled", "ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch"}


def is_object(root: Location) -> bool:
    with _client(root) as client:
        page = client.list_objects_v2(Bucket=root.bucket, Prefix=root.key, MaxKeys=1)
    return any(item["Key"] == root.key for item in page.get("Contents", []))


def all_keys(root: Location) -> list[str]:
    """Relative to the prefix. Goes down level by level until there is a folder for each thread."""
    top = f"{root.key}/" if root.key else ""
    keys: list[str] = []

    def list_one(prefix: str, delimiter: str) -> list[str]:
        folders = []
        pages, size = client.get_paginator("list_objects_v2"), {"PageSize": _PAGE_KEYS}
        for page in pages.paginate(Bucket=root.bucket, Prefix=prefix, Delimiter=delimiter, PaginationConfig=size):
            keys.extend([item["Key"].removeprefix(top) for item in page.get("Contents", [])])
            folders += [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        return folders

    level = [top]
    with _client(root) as client, ThreadPoolExecutor(_THREADS) as pool:
        while level:
            delimiters = ["/" if len(level) < _THREADS else ""] * len(level)
            level = [folder for folders in pool.map(list_one, level, delimiters) for folder in folders]
    return keys


def sizes_and_etags(folder: Location) -> dict[str, tuple[int, str]]:
    """By URL, of the objects that lie directly in it."""
    with _client(folder) as client:
        prefix = f"{folder.key}/" if folder.key else ""
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=folder.bucket, Prefix=prefix, Delimiter="/")
        found = [item for page in pages for item in page.get("Contents", [])]
    return {f"s3://{folder.bucket}/{item['Key']}": (item["Size"], item["ETag"]) for item in found}


@contextlib.contextmanager
def _client(root: Location) -> Iterator[Any]:
    """Its failures become ours."""
    config = Config(
        connect_timeout=s3.CONNECT_TIMEOUT_S,
        read_timeout=s3.READ_TIMEOUT_S,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=_THREADS,
        s3={"addressing_style": "path" if root.s3_endpoint else "auto"},
    )
    session = botocore.session.get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)  # most of a page's cost
    server = f" at {root.s3_endpoint}" if root.s3_endpoint else ""
    try:
        client = session.create_client("s3", root.s3_region, endpoint_url=root.s3_endpoint, config=config)
        client.meta.events.register("needs-retry.s3", _pause_if_throttled)
        yield client
    except (BotoCoreError, ClientError, OSError, ResponseParserError) as error:
        code = error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else type(error).__name__
        # An OSError comes from the look-up of the bucket's region.
        if code in _NO_BUCKET or (isinstance(error, OSError) and "not found" in str(error)):
            raise InputError(f"data.path: there is no bucket {root.bucket}{server}. Check data.endpoint.") from error
        if code in _REFUSALS or isinstance(error, NoCredentialsError):
            raise InputError(
                f"data.path: listing {root}{server} was refused ({code}). Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, to credentials that allow s3:ListBucket and s3:GetObject on it."
            ) from error
        raise InfrastructureError(f"could not list {root}{server}: {error}") from error


def _pause_if_throttled(response: Any, attempts: int, **_: object) -> float | None:
    """Three tries are enough to know that a server is down, but one of a thousand pages may be throttled oftener."""
    is_throttled = response is not None and response[0].status_code in (429, 503)
    return random.uniform(0, min(5, 0.05 * 2**attempts)) if is_throttled and attempts < _THROTTLED_TRIES else None
