"""The parameters that every flow takes, as the Prefect UI's form describes them."""

from typing import Annotated, Any

from pydantic import Field

Overrides = Annotated[
    dict[str, Any] | None, Field(description='Settings for this run only, such as {"train.epochs": 5}.')
]
Config = Annotated[str | None, Field(description="The settings file. Default: nighttrain.yaml in the project folder.")]
Project = Annotated[str | None, Field(description="The folder with your code. Relative paths start here.")]
