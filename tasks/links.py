"""Addresses that open a run's report, and its page in the Prefect UI, with a click."""

import contextlib
from urllib.parse import quote, urlencode

import httpx
from prefect.settings import get_current_settings

from nighttrain.configs.preset import NIGHTLY
from nighttrain.configs.served import running_server
from nighttrain.errors import InfrastructureError
from nighttrain.results.published import Published
from nighttrain.storage import Location
from nighttrain.tasks.artifacts import artifact_key

PRESIGNED_S = 7 * 24 * 3600  # the longest that S3 allows


def flow_run_url(flow_run_id: str) -> str | None:
    """None if the Prefect server has no UI, as is so for the one that `nighttrain run` starts for itself."""
    if (ui := _ui_url()) is None:
        return None
    version = "/v2" if _reports_url() else ""  # without it, our server would open Prefect's deprecated UI
    return f"{ui}{version}/runs/flow-run/{flow_run_id}"


def report_url(file: Location, comparison: str | None = None) -> str | None:
    """Of an attempt, or of a comparison. None if it is in a folder and `nighttrain serve` is not the server.

    A presigned URL lets its holder read that one file. `redact` would spoil it, and it belongs in no record.
    """
    if reports := _reports_url():
        name = f"ab/{comparison}" if comparison else "/".join(file.uri.split("/")[-4::2])  # <id>/attempts/<n>/…
        with contextlib.suppress(InfrastructureError):
            Published(file=file).save(name)
            return f"{reports}/{quote(name)}"
    return _s3_url(file) if file.is_s3 else None


def latest_report_url(deployed_name: str) -> str | None:
    """One address for every night. On a server that is not ours, it is the page of the report's artifact."""
    if reports := _reports_url():
        return f"{reports}/latest" if deployed_name == NIGHTLY else f"{reports}/latest/{deployed_name}"
    return f"{ui}/artifacts/key/{artifact_key(deployed_name, 'report')}" if (ui := _ui_url()) else None


def has_ui() -> bool:
    return _ui_url() is not None


def _reports_url() -> str | None:
    served, ui = running_server(), _ui_url()
    return f"{ui}/reports" if ui and served and served.url == get_current_settings().api.url else None


def _ui_url() -> str | None:
    settings = get_current_settings()
    if not settings.ui_url or not settings.server.ui.enabled:
        return None
    return str(httpx.URL(settings.ui_url).copy_with(userinfo=b"")).rstrip("/")


def _s3_url(file: Location) -> str | None:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    with contextlib.suppress(BotoCoreError, ClientError, OSError):
        region, endpoint, session = file.s3_region, file.s3_endpoint, boto3.Session()
        credentials = session.get_credentials()
        if credentials and not credentials.token:
            config = Config(signature_version="s3v4", s3={"addressing_style": "path" if endpoint else "virtual"})
            client = session.client("s3", region, endpoint_url=endpoint, config=config)
            target = {"Bucket": file.bucket, "Key": file.key}
            return str(client.generate_presigned_url("get_object", target, PRESIGNED_S))
        # A URL signed with temporary credentials holds their session token, and would often be dead by the morning.
        if not endpoint:
            query = urlencode({"region": region, "prefix": file.key}, quote_via=quote)
            return f"https://s3.console.aws.amazon.com/s3/object/{file.bucket}?{query}"
    return None
