import contextlib
import json
from pathlib import Path

from nighttrain.cli.output import echo
from nighttrain.errors import InputError


def init() -> None:
    """Create the settings file `nighttrain.yaml` in the current folder.

    It lists every setting with its default. A `prefect.yaml` for `prefect deploy` is written beside it.
    Existing files are never overwritten.
    """
    from nighttrain.configs.loader import SETTINGS_FILE
    from nighttrain.configs.template import settings_template
    from nighttrain.deployments.prefect_file import PREFECT_FILE, prefect_template

    if not _create(SETTINGS_FILE, settings_template()):
        raise InputError(f"{SETTINGS_FILE} already exists, and was not changed. To start again, move it away first.")
    try:
        has_both = _create(PREFECT_FILE, prefect_template(Path.cwd()))
    except InputError:
        Path(SETTINGS_FILE).unlink()  # or it would block the next try
        raise
    other = f" and {PREFECT_FILE}" if has_both else f", and left your {PREFECT_FILE} as it is"
    echo(f"Wrote {SETTINGS_FILE}{other}. Next: nighttrain check nightly")


def _create(name: str, text: str) -> bool:
    """False if the file exists. A write that fails leaves none."""
    try:
        Path(name).touch(exist_ok=False)
        Path(name).write_text(text, encoding="utf-8")
    except FileExistsError:
        return False
    except OSError as error:
        with contextlib.suppress(OSError):
            Path(name).unlink()
        raise InputError(f"{name} cannot be written here: {error.strerror}") from None
    return True


def schema() -> None:
    """Print the JSON Schema of the settings file, which editors use for completion."""
    from nighttrain.configs.schema import settings_schema

    echo(json.dumps(settings_schema(), indent=2))
