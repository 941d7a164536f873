"""The S3 clients. botocore alone finds the credentials, region, endpoint, proxy and CA bundle, and tells pyarrow."""

from __future__ import annotations

import functools
import os
import threading
import time
from typing import TYPE_CHECKING, Any

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.exceptions import BotoCoreError, ClientError
from botocore.utils import get_environ_proxies

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

ERRORS = (BotoCoreError, ClientError)
CONNECTIONS = 8
CONNECT_TIMEOUT_S = 10
READ_TIMEOUT_S = 30
REREAD_S = 300
"""botocore renews the credentials of a role, but not those that a login tool rewrites in a file."""

_lock = threading.RLock()  # a session is not thread-safe, and many threads would each ask for credentials


def session() -> Any:
    chosen_by = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _lock:
        return _session(chosen_by, time.monotonic() // REREAD_S)


@functools.lru_cache(1)
def _session(*_: object) -> Any:
    return botocore.session.get_session()


def configured_endpoint() -> str | None:
    """Of the environment or the profile. A profile that does not exist is reported once it is used."""
    try:
        return ConfiguredEndpointProvider(session().full_config, session().get_scoped_config(), "s3").provide() or None
    except BotoCoreError:
        return None


@functools.cache
def region_of(bucket: str, endpoint: str | None) -> str:
    try:
        usual = os.environ.get("AWS_REGION") or session().get_config_variable("region") or "us-east-1"
        if endpoint:
            if ".amazonaws.com" not in endpoint:
                # Off AWS there is no instance role to find, and every AWS client would go and ask for one.
                os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
            return str(usual)
        reply = _client(session(), usual, None, UNSIGNED).head_bucket(Bucket=bucket)
    except ClientError as error:  # S3 names the region even as it refuses
        reply = error.response
    except BotoCoreError as error:
        raise OSError(str(error)) from error
    if region := reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region"):
        return str(region)
    raise OSError(f"the bucket {bucket} was not found")


def client(region: str, endpoint: str | None) -> Any:
    with _lock:
        return _client(session(), region, endpoint, "s3v4")


@functools.lru_cache(4)
def _client(session: Any, region: str, endpoint: str | None, signature: object) -> Any:
    config = Config(
        connect_timeout=CONNECT_TIMEOUT_S,
        read_timeout=READ_TIMEOUT_S,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=CONNECTIONS,
        signature_version=signature,
        request_checksum_calculation="when_required",  # many S3 servers refuse the trailers
        # As with Arrow, a body is not signed. That would hash a checkpoint twice more; its manifest has its SHA-256.
        s3={"addressing_style": "path" if endpoint else "auto", "payload_signing_enabled": False},
    )
    return session.create_client("s3", region, endpoint_url=endpoint, config=config)


def aws_endpoint(region: str) -> str:
    return f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def proxy_for(url: str) -> str | None:
    proxy: str | None = get_environ_proxies(url).get(url.partition("://")[0])
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def ca_bundle() -> str | None:
    return session().get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or None


def credentials() -> Any:
    """Those of this moment, which last for at least five more minutes; None if there are none."""
    with _lock:
        try:
            found = session().get_credentials()
            return found and found.get_frozen_credentials()
        except ERRORS as error:
            raise OSError(f"no valid AWS credentials: {error}") from error


def filesystem(region: str, endpoint: str | None, retrying: bool = False) -> FileSystem:
    """Ask again for each use, since it has the credentials of this moment."""
    with _lock:
        return _filesystem(region, endpoint, retrying, credentials())


@functools.lru_cache(8)
def _filesystem(region: str, endpoint: str | None, retrying: bool, credentials: Any) -> FileSystem:
    from pyarrow import fs

    return fs.S3FileSystem(
        anonymous=credentials is None,
        access_key=credentials and credentials.access_key,
        secret_key=credentials and credentials.secret_key,
        session_token=credentials and credentials.token,
        region=region,
        endpoint_override=endpoint,
        proxy_options=proxy_for(endpoint or aws_endpoint(region)),
        tls_ca_file_path=ca_bundle(),
        connect_timeout=CONNECT_TIMEOUT_S,
        request_timeout=READ_TIMEOUT_S,
        retry_strategy=fs.AwsDefaultS3RetryStrategy(9) if retrying else fs.AwsStandardS3RetryStrategy(3),
        allow_delayed_open=True,  # a small object takes one PUT, not a multipart upload
    )
