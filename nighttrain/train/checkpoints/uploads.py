"""Aborts unfinished multipart uploads, whose parts S3 would otherwise keep, and bill, for ever.

After a restart MinIO lists an upload only to one who asks for its exact key. So on a server other than AWS, an empty
marker beside the object records that key for as long as an upload may be unfinished.
"""

import contextlib
import logging
from collections.abc import Callable
from typing import TypeVar

from nighttrain.errors import InfrastructureError
from nighttrain.storage import Location, retry

T = TypeVar("T")
MARKER = ".uploading"

log = logging.getLogger(__name__)


def upload_with_retries(target: Location, upload: Callable[[], T]) -> T:
    """The marker goes at once if the first try succeeds. Otherwise it stays for `abort_uploads`."""
    if not (target.is_s3 and target.s3_endpoint):
        return retry(upload)
    marker, tries = target.model_copy(update={"uri": target.uri + MARKER}), 0

    def once() -> T:
        nonlocal tries
        tries += 1
        with contextlib.suppress(InfrastructureError):  # the upload will meet the same fault, and name it
            marker.write_bytes(b"")
        return upload()

    result = retry(once)
    if tries == 1:
        retry(marker.delete_file)
    return result


def abort_uploads(folder: Location) -> None:
    """Aborts every upload under the folder. Call it only while nothing uploads there."""
    if not folder.is_s3:
        return
    from nighttrain.common import s3

    ours = f"{folder.key}/"
    try:
        client = folder.s3_client
        markers = [file for file in folder.files() if file.name.endswith(MARKER)]
        # MinIO takes a prefix as a whole key. With none, it lists all that it has seen since it started.
        for prefix in ["" if folder.s3_endpoint else ours, *(marker.key.removesuffix(MARKER) for marker in markers)]:
            pages = client.get_paginator("list_multipart_uploads").paginate(Bucket=folder.bucket, Prefix=prefix)
            for upload in [one for one in pages.search("Uploads[]") if one and one["Key"].startswith(ours)]:
                with contextlib.suppress(client.exceptions.NoSuchUpload):
                    client.abort_multipart_upload(Bucket=folder.bucket, Key=upload["Key"], UploadId=upload["UploadId"])
        for marker in markers:
            marker.delete_file()
    except (*s3.ERRORS, InfrastructureError, OSError) as error:
        log.warning("Unfinished uploads under %s were not cleaned up: %s", folder, error)
