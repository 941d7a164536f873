"""A multipart upload of a stream whose length is not known, with little memory. boto3's own has to be read from."""

import contextlib
import io
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from nighttrain.common import s3
from nighttrain.storage import Location

FIRST_PART_BYTES = 8 << 20
PARTS_OF_EACH_SIZE = 1000
"""Then the size doubles, so that S3's 10,000 parts hold its largest object."""


def part_bytes(parts_sent: int) -> int:
    return FIRST_PART_BYTES << parts_sent // PARTS_OF_EACH_SIZE


class _Writer:
    def __init__(self, target: Location, pool: ThreadPoolExecutor) -> None:
        self._target, self._pool = target, pool
        self._parts: list[Future[dict[str, Any]]] = []
        self._unsent = io.BytesIO()
        self._names = {"Bucket": target.bucket, "Key": target.key}
        self._names["UploadId"] = target.s3_client.create_multipart_upload(**self._names)["UploadId"]

    def write(self, data: memoryview) -> None:
        while data:
            room = part_bytes(len(self._parts)) - self._unsent.tell()
            if self._unsent.write(data[:room]) == room:  # a copy, since the caller may reuse its memory
                self._send()
            data = data[room:]

    def complete(self) -> None:
        if self._unsent.tell() or not self._parts:
            self._send()
        parts = [part.result() for part in self._parts]
        self._target.s3_client.complete_multipart_upload(**self._names, MultipartUpload={"Parts": parts})

    def abort(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        with contextlib.suppress(*s3.ERRORS):  # `abort_uploads` tries again later
            self._target.s3_client.abort_multipart_upload(**self._names)

    def _send(self) -> None:
        if len(self._parts) >= s3.CONNECTIONS:
            self._parts[-s3.CONNECTIONS].result()
        self._parts.append(self._pool.submit(self._upload, len(self._parts) + 1, self._unsent.getvalue()))
        self._unsent = io.BytesIO()

    def _upload(self, number: int, body: bytes) -> dict[str, Any]:
        reply = self._target.s3_client.upload_part(**self._names, PartNumber=number, Body=body)
        return {"PartNumber": number, "ETag": reply["ETag"]}


@contextlib.contextmanager
def multipart_upload(target: Location) -> Iterator[_Writer]:
    """The object appears only if the block ends without an error."""
    with ThreadPoolExecutor(s3.CONNECTIONS, thread_name_prefix="upload") as pool:
        writer = _Writer(target, pool)
        try:
            yield writer
            writer.complete()
        except BaseException:
            writer.abort()
            raise
