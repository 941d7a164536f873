"""The `data.` section of the settings."""

from typing import Literal

from pydantic import ConfigDict, Field

from nighttrain.common.settings import PathOrS3, ServerUrl, Settings
from nighttrain.storage import Location

Layout = Literal["auto", "folders", "parquet", "table", "webdataset"]
Cell = str | bool | int


class SplitSettings(Settings):
    """How to read one place."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a table without a header has the columns 1, 2, 3

    path: str | None = None
    """A folder, a table file, a shard or a pattern such as `train-*.parquet`, relative to `data.path`."""
    layout: Layout = "auto"
    """How the data is stored: in `folders` (one for each class), in `parquet` files that contain the images, as a
    `table` of paths and labels, or in `webdataset` tar shards. `auto` detects the layout."""
    class_depth: int | None = Field(default=None, ge=1)
    """How many levels of folders make up a class name. With 2, `birds/owl/1.jpg` has the class `birds/owl`. The default
    is 1."""
    image_column: str | None = None
    """The column that holds each image or its path; in tar shards, the image's extension. By default it is detected
    from its contents and name."""
    image_folder: str | None = None
    """The folder that holds the images named in a table, relative to `data.path`. By default it is searched for."""
    label_column: str | None = None
    """The column that holds each label; in tar shards, the field of each sample's `.json`. By default it is detected
    from its name."""
    label_columns: list[str] | None = None
    """A list of one-hot label columns. Each column is a class, and each row has a 1 in one of them."""
    label_pattern: str | None = None
    """A regular expression whose first group is the label. It is applied to each image's path, or to `label_column` if
    that is set."""
    label_suffix: str | None = None
    """The extension of a label file beside each image. With `cls`, the file `1.cls` holds the label of `1.jpg`."""
    split_column: str | None = None
    """The column that holds each row's split. By default it is detected from its name and contents."""
    split_values: dict[Literal["train", "val", "test"], Cell | list[Cell]] | None = None
    """The values of the split column for each split, such as `{train: [0, 1], val: 2}`. Other rows are left out."""


class DataSettings(SplitSettings):
    path: PathOrS3 | None = None
    """The folder, file, `s3://` prefix or pattern, such as `train-{000..146}.tar`, that holds the images or the text.
    By default a small data set is generated."""
    text: PathOrS3 | None = None
    """The folder, file, `s3://` prefix or pattern that holds the text for `lm`, where `data.path` holds images for
    other stages. The default is `data.path`."""
    text_column: str | None = None
    """The column of JSONL or Parquet that holds the text. By default it is detected from its name."""
    tokenizer: PathOrS3 | None = None
    """A Hugging Face `tokenizer.json`, local or on S3. By default each byte of UTF-8 is a token."""
    endpoint: ServerUrl | None = None
    """The URL of the S3-compatible server that holds the data. The default is `storage.endpoint`."""
    train: SplitSettings | str | None = None
    """The path of the training split within `data.path`, or a mapping such as `{path: train.csv, label_column: kind}`.
    By default the splits are detected. Once you state one split, only the stated splits are read."""
    val: SplitSettings | str | None = None
    """The validation split, in the same form as `data.train`."""
    test: SplitSettings | str | None = None
    """The test split, in the same form as `data.train`. It is never used for training or validation."""
    holdout: float = Field(default=0.1, gt=0, lt=1)
    """The share of the training rows that is held out for validation when the data has no validation split."""
    seed: int = Field(default=0, ge=0)
    """The random seed for the hold-out and for the generated data set."""
    max_unlabelled: float | None = Field(default=None, ge=0, le=1)
    """The largest share of a split's rows that may have no label. Those rows are left out. The default is 0.1."""
    max_unreadable: float = Field(default=0.01, ge=0, le=1)
    """The largest share of rows, or of lines of text, that may be skipped as unreadable. Above it, the stage fails."""
    max_pixels: int = Field(default=100_000_000, ge=1)
    """An image with more pixels than this counts as unreadable, and is not decoded."""
    generated_rows: int = Field(default=512, ge=4)
    """The number of training rows in the generated data set. Its validation split has a quarter as many."""
    generated_text_bytes: int = Field(default=1 << 20, ge=1 << 10)
    """The size of the generated text for `lm`. On real GPUs the default rises until it makes 300 steps."""

    @property
    def text_path(self) -> str | None:
        return self.text or self.path

    @property
    def tokenizer_file(self) -> Location | None:
        return Location(uri=self.tokenizer, endpoint=self.endpoint) if self.tokenizer else None

    def stated_splits(self) -> dict[str, SplitSettings]:
        """What a split does not state for itself, it takes from this section."""
        shared = self.model_dump(include=SplitSettings.model_fields.keys() - {"path"})
        stated = {}
        for split, own in {"train": self.train, "val": self.val, "test": self.test}.items():
            if own is not None:
                changes = {"path": own} if isinstance(own, str) else own.model_dump(exclude_defaults=True)
                stated[split] = SplitSettings(**shared | changes)
        return stated
