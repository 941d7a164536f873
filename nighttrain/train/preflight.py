"""Tries the model's name and its weights before there is a cluster, in a process of its own: that imports torch."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    workload: str = "image",
    data_path: str | None = None,
) -> None:
    """Loads the weights as a trainer will. `folder` holds the user's modules. For `lm`, tokens are classes."""
    if weights is None and not is_users(workload) and (model == SMALL_MODEL or workload == "lm"):
        return
    arguments = [
        workload,
        model,
        str(classes),
        weights.model_dump_json() if weights else "",
        str(folder),
        data_path or "",
    ]
    action = f"train.weights: loading {weights} into {model}" if weights else f"train.model: building {model}"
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


def _try_model(workload: str, model: str, classes: str, location: str, folder: str, data_path: str) -> None:
    import torch

    from nighttrain.train.blocks import place
    from nighttrain.train.checkpoints.manifest import Recipe, Vocabulary
    from nighttrain.train.models import refuse_unknown_model
    from nighttrain.train.weights import load_weights
    from nighttrain.train.weights_file import read_tensors
    from nighttrain.train.workloads.choice import workload_of
    from nighttrain.train.workloads.users import IncompleteWorkload

    if workload == "image":
        refuse_unknown_model(model)
    recipe = Recipe(
        workload=workload,
        model=model,
        classes=[""] * int(classes),
        transform_input=True,
        tokenizer=Vocabulary(name="", size=int(classes), end_token=0),
        # No model depends on the rest.
        epochs=1,
        trainers=1,
        batch_size=1,
        learning_rate=None,
        seed=0,
        data_fingerprint="",
    )
    if is_users(recipe.builder):
        os.chdir(folder)
        sys.path.insert(0, folder)
        try:
            _refuse_self_sharded(lambda: workload_of(recipe, data_path or None).model(), recipe.builder)
        except IncompleteWorkload as error:
            raise InputError(f"train.workload: {error}") from error
        except UserCodeError:  # building it may take a GPU, or data, which only the trainers have
            pass
    if not location:
        return
    weights = Location.model_validate_json(location)
    try:
        try:
            place(built := workload_of(recipe, data_path or None).model(), torch.device("cpu"), set())
            load_weights(built, weights, int(classes) if workload == "image" else None)
        except UserCodeError:
            read_tensors(weights)
    except InputError as error:
        raise InputError(f"train.weights: {error}") from error


def _refuse_self_sharded(build: Callable[[], Any], name: str) -> None:
    """On the meta device, so that a model of any size fits, and in a process group, which sharding needs."""
    import torch
    import torch.distributed as dist

    from nighttrain.cluster.loopback import loopback_interface
    from nighttrain.train.models import refuse_self_sharded

    os.environ["GLOO_SOCKET_IFNAME"] = loopback_interface()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    with torch.device("meta"):
        model = build()
    refuse_self_sharded(model, name)


if __name__ == "__main__":
    try:
        _try_model(*sys.argv[1:])
    except (InputError, InfrastructureError) as error:
        print("\n" + " ".join(str(error).split()), file=sys.stderr)
        sys.exit(os.EX_DATAERR if isinstance(error, InputError) else os.EX_TEMPFAIL)
