"""The file system that Ray Train gets. Train keeps it for a whole training, which may outlast any credentials."""

from dataclasses import dataclass
from typing import Any

from pyarrow import fs

from nighttrain.storage import Location


def filesystem_for_train(folder: Location) -> fs.FileSystem:
    return fs.PyFileSystem(_S3Handler(folder)) if folder.is_s3 else folder.filesystem


def _passed_on(method: str) -> Any:
    return lambda handler, *arguments, **options: getattr(handler.now, method)(*arguments, **options)


@dataclass(frozen=True)
class _S3Handler(fs.FileSystemHandler):  # type: ignore[misc]
    folder: Location

    @property
    def now(self) -> fs.FileSystem:
        return self.folder.retrying_filesystem  # Train gives up at its first error

    def get_type_name(self) -> str:
        return "s3"

    def create_dir(self, path: str, recursive: bool) -> None:
        """S3 needs none. pyarrow would call HeadBucket and mark each parent, which a policy for one prefix denies."""

    def open_input_stream(self, path: str) -> Any:
        return self.now.open_input_stream(path, compression=None)

    def open_output_stream(self, path: str, metadata: Any) -> Any:
        return self.now.open_output_stream(path, compression=None, metadata=metadata)

    def open_append_stream(self, path: str, metadata: Any) -> Any:
        raise NotImplementedError("S3 cannot append to an object")

    def delete_root_dir_contents(self) -> None:
        raise NotImplementedError("that would delete every bucket")

    get_file_info = get_file_info_selector = _passed_on("get_file_info")
    normalize_path = _passed_on("normalize_path")
    open_input_file = _passed_on("open_input_file")
    delete_file = _passed_on("delete_file")
    delete_dir = _passed_on("delete_dir")
    delete_dir_contents = _passed_on("delete_dir_contents")
    copy_file = _passed_on("copy_file")
    move = _passed_on("move")
