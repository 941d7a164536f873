"""Lists an S3 prefix as many ranges of keys at once: a million keys are a thousand pages, one after another."""

import contextlib
import html
import os
import re
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from urllib.parse import unquote_plus

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from nighttrain.errors import InfrastructureError, InputError
from nighttrain.storage import Location

_THREADS = 32
_PAGE_KEYS = 1000
_MAX_DEPTH = 4
_END = "\U0010ffff"
_REFUSALS = {"AccessDenied", "AllAccessDisabled", "ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch"}


@dataclass(frozen=True)
class _Page:
    keys: list[str]
    prefixes: list[str]
    token: str | None
    """None on the last page."""


class Bucket:
    """Lists under one prefix, by keys relative to it."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._prefix = f"{root.key}/" if root.key else ""
        config = Config(
            connect_timeout=10,
            read_timeout=30,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=_THREADS,
            s3={"addressing_style": "path" if root.s3_endpoint else "auto"},
        )
        with self._naming_failures():
            session = boto3.Session(region_name=root.s3_region)
            self._client = session.client("s3", endpoint_url=root.s3_endpoint, config=config)
        self._client.meta.events.register("before-parse.s3.ListObjectsV2", _parse_quickly)

    def is_object(self) -> bool:
        return bool(self._root.key) and self._request(Prefix=self._root.key, MaxKeys=1).keys == [self._root.key]

    def folders(self, inside: str = "") -> list[str]:
        """The first of the folders directly inside one, each with its closing slash."""
        page = self._request(Prefix=self._prefix + inside, Delimiter="/", MaxKeys=_PAGE_KEYS)
        return [prefix.removeprefix(self._prefix) for prefix in page.prefixes]

    def all_keys(self) -> Iterator[str]:
        """Every key once, in no order."""
        keys, more = self._range("", _END)
        yield from keys
        if not more:
            return
        with ThreadPoolExecutor(_THREADS) as pool:
            cuts = [folder for folder in self._spread_of_folders(pool) if folder > keys[-1]]
            pending = {pool.submit(self._range, *ends): ends[1] for ends in pairwise([keys[-1], *cuts, _END])}
            while pending:
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    until = pending.pop(future)
                    keys, more = future.result()
                    yield from keys
                    if more:
                        cuts = _cuts_after(keys, until) if len(pending) < _THREADS else []
                        for ends in pairwise([keys[-1], *cuts, until]):
                            pending[pool.submit(self._range, *ends)] = ends[1]

    def _spread_of_folders(self, pool: ThreadPoolExecutor) -> list[str]:
        found: list[str] = []
        level = [""]
        for _ in range(_MAX_DEPTH):
            level = [folder for folders in pool.map(self.folders, level) for folder in folders]
            found += level
            if len(level) >= _THREADS:
                break
        return sorted(found)[:: max(1, len(found) // _THREADS)]

    def _range(self, after: str, until: str) -> tuple[list[str], bool]:
        """A page of the keys past `after` up to and including `until`, and whether there are more."""
        start = {"StartAfter": self._prefix + after} if after else {}
        page = self._request(Prefix=self._prefix, MaxKeys=_PAGE_KEYS, **start)
        while page.token and not page.keys:  # S3 may spend a whole page on deleted keys
            page = self._request(Prefix=self._prefix, MaxKeys=_PAGE_KEYS, ContinuationToken=page.token)
        keys = [key for whole in page.keys if (key := whole.removeprefix(self._prefix)) <= until]
        return keys, page.token is not None and 0 < len(keys) == len(page.keys)

    def _request(self, **arguments: Any) -> _Page:
        with self._naming_failures():
            page: _Page = self._client.list_objects_v2(Bucket=self._root.bucket, **arguments)["Page"]
            return page

    @contextlib.contextmanager
    def _naming_failures(self) -> Iterator[None]:
        root = self._root
        server = f" at {root.s3_endpoint}" if root.s3_endpoint else ""
        no_bucket = f"data.path: there is no bucket {root.bucket}{server}. Check its name, and data.endpoint."
        try:
            yield
        except NoCredentialsError as error:
            raise InputError(
                f"data.path: there are no credentials to list {root} with. "
                "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from error
        except ParamValidationError as error:
            raise InputError(no_bucket) from error
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code in ("NoSuchBucket", "InvalidBucketName"):
                raise InputError(no_bucket) from error
            if code in _REFUSALS:
                raise InputError(
                    f"data.path: listing {root}{server} was refused ({code}). "
                    "Use credentials that allow s3:ListBucket and s3:GetObject on it."
                ) from error
            raise InfrastructureError(f"could not list {root}{server}: {error}") from error
        except (BotoCoreError, OSError) as error:
            if isinstance(error, OSError) and "not found" in str(error):  # from the look-up of the bucket's region
                raise InputError(no_bucket) from error
            raise InfrastructureError(f"could not list {root}{server}: {error}") from error


def _cuts_after(keys: list[str], until: str) -> list[str]:
    """Guesses at keys that lie a few pages apart, by counting on from a page in the characters that it uses."""
    last = keys[-1]
    varying = len(os.path.commonprefix([keys[0], last]))  # noqa: RUF071 (characters are what we want)
    alphabet = sorted({character for key in keys for character in key[varying : varying + 2]})
    positions = range(max(0, varying - 3), max(1, varying - 1))
    cuts = {last[:position] + character for position in positions for character in alphabet}
    ahead = sorted(cut for cut in cuts if last < cut < until)
    return ahead[:: max(1, len(ahead) // _THREADS)]


def _parse_quickly(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """Takes only the names from a page. botocore would spend minutes on a million keys' timestamps and XML nodes."""
    if response_dict["status_code"] != 200:
        return
    document = response_dict["body"].decode(errors="replace")
    if "</ListBucketResult>" not in document:
        raise OSError("the answer is not an S3 listing")

    def texts(opening: str) -> list[str]:
        return [html.unescape(text) for text in re.findall(f"{opening}([^<]*)<", document)]

    keys, prefixes = texts("<Key>"), texts(r"<CommonPrefixes>\s*<Prefix>")
    if texts("<EncodingType>") == ["url"]:
        keys, prefixes = list(map(unquote_plus, keys)), list(map(unquote_plus, prefixes))
    token = "".join(texts("<NextContinuationToken>")) if texts("<IsTruncated>") == ["true"] else None
    customized_response_dict["Page"] = _Page(keys, prefixes, token)
    response_dict["body"] = b"<ListBucketResult/>"
