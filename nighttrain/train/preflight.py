"""Tries the model's name and its weights before there is a cluster, in a process of its own: that imports torch."""

import os
import subprocess
import sys
from pathlib import Path

from nighttrain.common.settings import is_users
from nighttrain.errors import InfrastructureError, InputError, Unreachable, UserCodeError
from nighttrain.storage import Location
from nighttrain.train.settings import SMALL_MODEL


def check_model(
    model: str,
    classes: int,
    folder: Path,
    timeout_s: float,
    weights: Location | None = None,
    python: str = sys.executable,
) -> None:
    """Loads the weights as the first trainer will. `folder` holds the user's modules."""
    if weights is None and (model == SMALL_MODEL or is_users(model)):
        return
    arguments = [model, str(classes), weights.model_dump_json() if weights else "", str(folder)]
    action = f"train.weights: loading {weights} into {model}" if weights else "train.model: importing torchvision"
    try:
        done = subprocess.run(
            [python, "-B", "-P", "-m", __name__, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{action} took longer than deadlines.check_s") from None
    reason = done.stderr.strip().rpartition("\n")[2]
    if done.returncode == os.EX_TEMPFAIL:
        raise Unreachable(f"train.weights: {reason}")
    if done.returncode == os.EX_DATAERR:
        raise InputError(reason)
    if done.returncode:
        raise InputError(f"{action} failed: {reason or 'Python crashed'}")


def _try_model(model: str, classes: str, location: str, folder: str) -> None:
    from nighttrain.train.models import build_model, refuse_unknown_model
    from nighttrain.train.weights import load_weights
    from nighttrain.train.weights_file import read_tensors

    refuse_unknown_model(model)
    if not location:
        return
    weights = Location.model_validate_json(location)
    if is_users(model):
        os.chdir(folder)
        sys.path.insert(0, folder)
    try:
        try:
            load_weights(build_model(model, int(classes)), weights, int(classes))
        except UserCodeError:  # building it may take a GPU, which only the trainers have
            read_tensors(weights)
    except InputError as error:
        raise InputError(f"train.weights: {error}") from error


if __name__ == "__main__":
    try:
        _try_model(*sys.argv[1:])
    except (InputError, InfrastructureError) as error:
        print("\n" + " ".join(str(error).split()), file=sys.stderr)
        sys.exit(os.EX_DATAERR if isinstance(error, InputError) else os.EX_TEMPFAIL)
