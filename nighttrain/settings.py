"""What every package's settings have in common."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


class Settings(BaseModel):
    """Checked when built, and immutable. A field's docstring is its help text."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


def _absolute(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty")
    if "://" in value:
        scheme, rest = value.split("://", 1)
        if scheme.lower() == "file":
            return str(Path(rest))
        if scheme.lower() != "s3" or not rest.split("/")[0]:
            raise ValueError("must be a local path or s3://bucket/prefix")
        return f"s3://{rest.rstrip('/')}"
    return str(Path(value).expanduser().resolve())


PathOrS3 = Annotated[str, AfterValidator(_absolute)]
"""An absolute local path, or `s3://bucket/prefix`."""
