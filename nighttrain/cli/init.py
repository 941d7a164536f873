import json
from pathlib import Path

import typer

from nighttrain.errors import InputError


def init() -> None:
    """Write a commented nighttrain.yaml in this folder."""
    from nighttrain.configs.loader import SETTINGS_FILE
    from nighttrain.configs.template import settings_template

    try:
        with Path(SETTINGS_FILE).open("x", encoding="utf-8") as file:
            file.write(settings_template())
    except FileExistsError:
        raise InputError(
            f"{SETTINGS_FILE} is already here, and was left as it is. Move it away to start anew."
        ) from None
    except OSError as error:
        raise InputError(f"{SETTINGS_FILE} cannot be written here: {error.strerror}") from None
    typer.echo(f"Wrote {SETTINGS_FILE}. Next: nighttrain check nightly")


def schema() -> None:
    """Print the JSON Schema of nighttrain.yaml, for an editor."""
    from nighttrain.configs.schema import settings_schema

    typer.echo(json.dumps(settings_schema(), indent=2))
