"""One way to name, read and write a place, whether it is a folder or an S3 prefix."""

import contextlib
import logging
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import tenacity
from pydantic import BaseModel, ConfigDict, Field

from nighttrain.common.home import home
from nighttrain.common.settings import PathOrS3, ServerUrl, Settings
from nighttrain.errors import InfrastructureError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

T = TypeVar("T")
RETRY_PAUSES_S = (1, 3, 6)  # with the clients' own retries, this outlasts an outage of ten seconds

log = logging.getLogger(__name__)


def retry(action: Callable[[], T]) -> T:
    """Tries again after an infrastructure failure."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(InfrastructureError),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_PAUSES_S)),
        stop=tenacity.stop_after_attempt(len(RETRY_PAUSES_S) + 1),
        before_sleep=tenacity.before_sleep_log(log, logging.WARNING),
        reraise=True,
    )(action)


def is_outage(error: BaseException) -> bool:
    """Whether pyarrow found S3 down or overloaded, as opposed to refusing."""
    return bool(re.search(r"NETWORK_CONNECTION|TIMEOUT|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE", str(error)))


class StorageSettings(Settings):
    uri: PathOrS3 = Field(default_factory=lambda: str(home() / "storage"))
    """The folder or `s3://` prefix for checkpoints, logs and records. The default is a folder in `NIGHTTRAIN_HOME`."""
    endpoint: ServerUrl | None = None
    """The URL of an S3-compatible server, such as MinIO. The default is `AWS_ENDPOINT_URL`, your AWS profile's
    `endpoint_url`, or else AWS itself."""

    @property
    def location(self) -> "Location":
        return Location(uri=self.uri, endpoint=self.endpoint)


class Location(BaseModel):
    """A file, folder, object or prefix. It holds no credentials, so it can travel in a job's spec.

    `uri` is never percent-decoded: every character after the bucket is part of the key.
    """

    model_config = ConfigDict(frozen=True)

    uri: str
    endpoint: str | None = None

    def __truediv__(self, name: str) -> Self:
        return self.model_copy(update={"uri": f"{self.uri.rstrip('/')}/{name}"})

    def __str__(self) -> str:
        return self.uri

    @property
    def is_s3(self) -> bool:
        return self.uri.startswith("s3://")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def path(self) -> str:
        """The path as `filesystem` takes it."""
        return self.uri.removeprefix("s3://")

    @property
    def bucket(self) -> str:
        return self.path.partition("/")[0]

    @property
    def key(self) -> str:
        return self.path.partition("/")[2]

    @property
    def s3_endpoint(self) -> str | None:
        given = self.endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return given or (_s3().configured_endpoint() if self.is_s3 else None)

    @property
    def s3_region(self) -> str:
        return str(_s3().region_of(self.bucket, self.s3_endpoint))

    @property
    def s3_client(self) -> Any:
        return _s3().client(self.s3_region, self.s3_endpoint)

    @property
    def filesystem(self) -> "FileSystem":
        """For one use, since its credentials may expire."""
        from pyarrow import fs

        return _s3().filesystem(self.s3_region, self.s3_endpoint) if self.is_s3 else fs.LocalFileSystem()

    @property
    def retrying_filesystem(self) -> "FileSystem":
        """For a library that gives up at its first error: this one outlasts an outage of ten seconds."""
        return _s3().filesystem(self.s3_region, self.s3_endpoint, retrying=True) if self.is_s3 else self.filesystem

    def exists(self) -> bool:
        from pyarrow import fs

        with self._naming_failures("look for"):
            return bool(self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound)

    def read_bytes(self) -> bytes:
        """Raises FileNotFoundError if nothing is there, and InfrastructureError if storage fails."""
        with self._naming_failures("read"), self.filesystem.open_input_stream(self.path, compression=None) as file:
            return bytes(file.read())

    def write_bytes(self, data: bytes, content_type: str | None = None) -> None:
        """A reader finds all of `data`, or nothing. S3 gives the `content_type` to a browser that opens the object."""
        with self._naming_failures("write", missing_is_failure=True):
            if self.is_s3:
                metadata = {"Content-Type": content_type} if content_type else None
                with self.filesystem.open_output_stream(self.path, compression=None, metadata=metadata) as file:
                    file.write(data)
                return
            target = Path(self.path)
            make_folder(target.parent)
            partial = target.with_name(f".{uuid.uuid4().hex}.partial")
            try:
                partial.touch(_permissions_in(target.parent) & 0o666)
                partial.write_bytes(data)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def children(self) -> list[Self]:
        """What lies directly inside, by name; nothing if this does not exist."""
        from pyarrow import fs

        names = []
        with contextlib.suppress(FileNotFoundError), self._naming_failures("list"):
            if self.is_s3:
                names = [info.base_name for info in self.filesystem.get_file_info(fs.FileSelector(self.path))]
            elif not Path(self.path).is_file():  # pyarrow would fail if an entry came or went meanwhile
                names = [entry.name for entry in Path(self.path).iterdir()]
        return [self / name for name in sorted(names) if not name.startswith(".")]

    def files(self) -> list[Self]:
        """Every file at any depth inside, hidden ones too."""
        from pyarrow import fs

        with self._naming_failures("list"):
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return [self / info.path.removeprefix(f"{self.path}/") for info in found if info.type != fs.FileType.Directory]

    def delete_file(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._naming_failures("delete"):
            self.filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._naming_failures("delete"):
            self.filesystem.delete_dir(self.path)

    @contextlib.contextmanager
    def _naming_failures(self, action: str, missing_is_failure: bool = False) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not missing_is_failure:
                raise
            raise InfrastructureError(f"could not {action} {self}: {error}") from error


def _s3() -> ModuleType:
    """Local storage need not wait for botocore's import."""
    from nighttrain.common import s3

    return s3


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(_permissions_in(folder.parent), exist_ok=True)


def _permissions_in(folder: Path) -> int:
    """What is made there is its owner's alone, unless the folder is set up to be shared. The umask holds too."""
    own, *above = (one.stat() for one in (folder, *folder.parents))
    if any(one.st_uid != os.geteuid() and not one.st_mode & stat.S_IXOTH for one in (own, *above)):
        return 0o777  # a node writes into the private folder of a run's owner, who must be able to read it
    is_for_a_group = own.st_mode & (stat.S_ISGID | stat.S_IWGRP) and not own.st_mode & stat.S_ISVTX
    return 0o770 if is_for_a_group else 0o700
