"""The `data.` section of the settings."""

from typing import Literal

from pydantic import Field

from nighttrain.settings import PathOrS3, ServerUrl, Settings

Layout = Literal["auto", "folders", "parquet", "table"]


class DataSettings(Settings):
    path: PathOrS3 | None = None
    """Folder, table file or s3:// prefix that holds the images. Default: a generated set."""
    endpoint: ServerUrl | None = None
    """URL of the S3-compatible server that holds the data. Default: storage.endpoint."""
    layout: Layout = "auto"
    """auto; folders (one per class); parquet (images inside Parquet files); or table (of paths and labels)."""
    class_depth: int | None = Field(default=None, ge=1)
    """How many levels of folders name a class: with 2, birds/owl/1.jpg is of class birds/owl. Default: 1."""
    image_column: str | None = None
    """Column that holds each image, or its path. Default: recognised by its contents and name."""
    label_column: str | None = None
    """Column that holds each label. Default: recognised by its name."""
    split_column: str | None = None
    """Column that says train, val or test. Default: recognised by its name and contents."""
    holdout: float = Field(default=0.1, gt=0, lt=1)
    """Share of each class that is held out for validation, if the data has no validation or test split."""
    seed: int = Field(default=0, ge=0)
    """Seed of the hold-out and of the generated set."""
    max_unreadable: float = Field(default=0.01, ge=0, le=1)
    """Share of rows that may be unreadable, and skipped, before a stage fails."""
    max_pixels: int = Field(default=100_000_000, ge=1)
    """An image with more pixels than this is counted as unreadable, without being decoded."""
    generated_rows: int = Field(default=512, ge=4)
    """Training rows in the generated set. Its validation split has a quarter as many."""
