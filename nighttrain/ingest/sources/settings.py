"""The `data.` section of the settings."""

from typing import Literal

from pydantic import ConfigDict, Field

from nighttrain.common.settings import PathOrS3, ServerUrl, Settings

Layout = Literal["auto", "folders", "parquet", "table"]
Cell = str | bool | int


class SplitSettings(Settings):
    """How to read one place."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a table without a header has the columns 1, 2, 3

    path: str | None = None
    """Folder, table file or pattern such as train-*.parquet, relative to data.path."""
    layout: Layout = "auto"
    """auto; folders (one per class); parquet (images inside Parquet files); or table (of paths and labels)."""
    class_depth: int | None = Field(default=None, ge=1)
    """How many levels of folders name a class: with 2, birds/owl/1.jpg is of class birds/owl. Default: 1."""
    image_column: str | None = None
    """Column that holds each image, or its path. Default: recognised by its contents and name."""
    image_folder: str | None = None
    """Folder, relative to data.path, that holds the images which a table names. Default: looked for."""
    label_column: str | None = None
    """Column that holds each label. Default: recognised by its name."""
    label_columns: list[str] | None = None
    """One-hot columns: each is a class, and a row has 1 in one of them."""
    label_pattern: str | None = None
    """Regular expression whose first group finds the label in each image's path, or in label_column if that is set."""
    label_suffix: str | None = None
    """Ending of the file beside each image that holds its label: with cls, 1.cls labels 1.jpg."""
    split_column: str | None = None
    """Column that says which split each row is in. Default: recognised by its name and contents."""
    split_values: dict[Literal["train", "val", "test"], Cell | list[Cell]] | None = None
    """The values of that column for each split, such as {train: [0, 1], val: 2}. Other rows are left out."""


class DataSettings(SplitSettings):
    path: PathOrS3 | None = None
    """Folder, table file or s3:// prefix that holds the images. Default: a generated set."""
    endpoint: ServerUrl | None = None
    """URL of the S3-compatible server that holds the data. Default: storage.endpoint."""
    train: SplitSettings | str | None = None
    """Path of the train split within data.path, or {path: ..., label_column: ...}. Default: recognised."""
    val: SplitSettings | str | None = None
    """Likewise for the validation split. Once one split is stated, only stated splits are read."""
    test: SplitSettings | str | None = None
    """Likewise for the test split, which is never trained or validated on."""
    holdout: float = Field(default=0.1, gt=0, lt=1)
    """Share of the training rows that is held out for validation, if the data has no validation split."""
    seed: int = Field(default=0, ge=0)
    """Seed of the hold-out and of the generated set."""
    max_unlabelled: float | None = Field(default=None, ge=0, le=1)
    """Share of a split's rows that may lack a label, and be left out. Default: 0.1."""
    max_unreadable: float = Field(default=0.01, ge=0, le=1)
    """Share of rows that may be unreadable, and skipped, before a stage fails."""
    max_pixels: int = Field(default=100_000_000, ge=1)
    """An image with more pixels than this is counted as unreadable, without being decoded."""
    generated_rows: int = Field(default=512, ge=4)
    """Training rows in the generated set. Its validation split has a quarter as many."""

    def stated_splits(self) -> dict[str, SplitSettings]:
        """What a split does not state for itself, it takes from this section."""
        shared = self.model_dump(include=SplitSettings.model_fields.keys() - {"path"})
        stated = {}
        for split, own in {"train": self.train, "val": self.val, "test": self.test}.items():
            if own is not None:
                changes = {"path": own} if isinstance(own, str) else own.model_dump(exclude_defaults=True)
                stated[split] = SplitSettings(**shared | changes)
        return stated
