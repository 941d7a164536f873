"""`nighttrain weights`: a checkpoint's model, for use elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from nighttrain.cli.history import settings_of
from nighttrain.cli.options import Assignments, Config
from nighttrain.cli.output import echo
from nighttrain.errors import InputError


def weights(
    checkpoint: Annotated[
        str, typer.Argument(help="A checkpoint's folder, as a run's record lists it.", show_default=False)
    ],
    file: Annotated[Path, typer.Argument(help="The `.safetensors` file to write.", show_default=False)],
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write a checkpoint's weights alone as safetensors, whether it is one file or sharded.

    The file's metadata states the architecture, and the classes and evaluation transform or the tokenizer.
    """
    from nighttrain.cluster.requirements import require_extra
    from nighttrain.common.settings import path_or_s3
    from nighttrain.train.checkpoints.store import checkpoint_folder, open_kept

    if file.suffix != ".safetensors":
        raise InputError(f"{file} does not end in .safetensors, and loaders go by that.")
    if file.exists():
        raise InputError(f"{file} exists. Remove it, or choose another name.")
    require_extra("hub", ["safetensors"], "nighttrain weights")
    try:
        uri = path_or_s3(checkpoint)
    except ValueError as error:
        raise InputError(f"CHECKPOINT {error}") from None
    stored = open_kept(checkpoint_folder(uri, settings_of(None, config, assignments).storage.endpoint))
    from nighttrain.train.inference import export_weights

    echo(f"Wrote {export_weights(stored, file):,} tensors of step {stored.step:,} to {file}.")
