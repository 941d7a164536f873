"""What every package's settings have in common."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict

WEEK_S = 7 * 24 * 3600


class Settings(BaseModel):
    """Checked when built, and immutable. A field's docstring is its help text, and `repr=False` marks a secret."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    def with_defaults(self, **defaults: Any) -> Self:
        """What the user has set stays."""
        return self.model_copy(update={key: one for key, one in defaults.items() if key not in self.model_fields_set})


_base_folder: ContextVar[Path] = ContextVar("base folder")


@contextlib.contextmanager
def paths_relative_to(folder: Path) -> Iterator[None]:
    """Settings built inside resolve their relative paths from `folder`, not from the working directory."""
    token = _base_folder.set(folder)
    try:
        yield
    finally:
        _base_folder.reset(token)


def local_path(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty")
    # pathlib would follow symlinks, and raise on a name such as ~draft.
    return os.path.abspath(_base_folder.get(Path()) / os.path.expanduser(value))  # noqa: PTH100, PTH111


def path_or_s3(value: str) -> str:
    scheme, separator, rest = value.partition("://")
    if not separator:
        return local_path(value)
    if scheme.lower() == "file":
        return local_path(rest)
    if scheme.lower() != "s3" or not rest.split("/")[0]:
        raise ValueError("must be a local path or s3://bucket/prefix")
    if rest.split("/")[0].endswith("--x-s3"):
        raise ValueError("must not be in a directory bucket, which lists and signs in its own way. Use an ordinary one")
    if "" in rest.rstrip("/").split("/"):
        raise ValueError("must not have two slashes in a row after the bucket")
    return f"s3://{rest.rstrip('/')}"


PathOrS3 = Annotated[str, AfterValidator(path_or_s3)]
"""An absolute local path, or `s3://bucket/prefix`."""


def _server_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0 or any(map(str.isspace, url)):  # reading the port checks it
        raise ValueError("must name a host, such as http://host:9000")
    if "@" in parts.netloc:
        raise ValueError("must hold no password, since it is stored with each run. Credentials go in the environment")
    return url.rstrip("/")


ServerUrl = Annotated[str, AfterValidator(_server_url)]

FUNCTION_NAME = r"[^\W\d][\w.]*:[^\W\d][\w.]*"
"""The form `module:function`."""


def is_users(name: str | None) -> bool:
    """Whether a setting names a function of the user's, and not something built in."""
    return name is not None and ":" in name


def built_in_or_function(name: str, built_in: Collection[str]) -> str:
    if not is_users(name) and name not in built_in:
        raise ValueError(f"must be {', '.join(built_in)}, or your own module:function")
    return function_name(name) if is_users(name) else name


def function_name(name: str) -> str:
    if not re.fullmatch(FUNCTION_NAME, name) or name.partition(":")[0].endswith(".py"):
        raise ValueError("must be module:function, such as my_models:build for `build` in my_models.py")
    return name


FunctionName = Annotated[str, AfterValidator(function_name)]
