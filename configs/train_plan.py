"""The weights, the checkpoint and the user's functions that a run needs."""

import os
import subprocess
import sys
from pathlib import Path

from nighttrain.configs.model import RunSettings
from nighttrain.errors import CheckError, InfrastructureError, InputError, Unreachable
from nighttrain.project import require_extra
from nighttrain.storage import Location
from nighttrain.train.checkpoints.retention import ranking_direction
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.settings import BUILT_IN_METRICS, is_users


def find_checkpoint(settings: RunSettings) -> StoredCheckpoint:
    if settings.validation.checkpoint is None:
        raise InputError("validation.checkpoint is not set. Give it a checkpoint's folder, as a run's record lists it.")
    uri = settings.validation.checkpoint.removesuffix("/manifest.json").removesuffix("/state.pt")
    try:
        found = StoredCheckpoint.at(Location(uri=uri, endpoint=settings.storage.endpoint))
    except (CheckError, InfrastructureError) as error:
        raise InputError(f"validation.checkpoint: {error}") from error
    if found is None or found.state != "kept":
        reason = f"was {found.state}" if found else "has no manifest.json, so it is not a whole checkpoint"
        raise InputError(f"validation.checkpoint: {uri} {reason}. A run's record lists the checkpoints that it kept.")
    found.refuse_other_code(settings.train.model)
    return found


def check_ranking(settings: RunSettings) -> None:
    metric, best_is, way = settings.checkpoint.best_by, settings.checkpoint.best_is, settings.validation.fn
    if is_users(way):
        if metric and ranking_direction(metric, settings.checkpoint) is None:
            raise InputError(
                f"checkpoint.best_by is {metric}. Say which is best: checkpoint.best_is=lowest or highest."
            )
        return
    metric = metric or "accuracy"
    if metric not in BUILT_IN_METRICS:
        raise InputError(f"checkpoint.best_by is {metric}, but validation.fn={way} gives only accuracy and loss.")
    if ranking_direction(metric, settings.checkpoint) != BUILT_IN_METRICS[metric]:
        raise InputError(f"checkpoint.best_is={best_is} would keep the checkpoints of the worst {metric}. Remove it.")


def check_weights(settings: RunSettings, classes: int, folder: Path) -> None:
    """Loads them as the first trainer will. In a process of its own, which imports torch and the user's model."""
    uri, model = settings.train.weights, settings.train.model
    if uri is None:
        return
    if uri.startswith("hf://") or uri.endswith(".safetensors"):
        require_extra("hub", ["huggingface_hub", "safetensors"], "train.weights")
    weights = Location(uri=uri, endpoint=settings.data.endpoint)
    if not uri.startswith("hf://") and not weights.exists():
        raise InputError(f"train.weights: {uri} does not exist")
    try:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "nighttrain.train.weights", model, str(classes), weights.model_dump_json()],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=settings.deadlines.check_s,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"train.weights: loading {uri} into {model} took longer than deadlines.check_s") from None
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"loading {uri} into {model} crashed Python"
        raise (Unreachable if done.returncode == os.EX_TEMPFAIL else InputError)(f"train.weights: {reason}")


def user_functions(settings: RunSettings, stages: set[str], checkpoint: StoredCheckpoint | None) -> dict[str, str]:
    """The user's functions that this run calls, by the setting that names each."""
    named: dict[str, str | None] = {}
    if "train" in stages or ("ingest" in stages and settings.ingest.step == "model"):
        named["train.model"] = settings.train.model
    if "train" in stages:
        named["checkpoint.fn"] = settings.checkpoint.fn
    if "validate" in stages:
        named["validation.fn"] = settings.validation.fn
    named |= {f"code.benchmarks.{name}": fn for name, fn in settings.code.benchmarks.items() if name in stages}
    if checkpoint and checkpoint.manifest.recipe.model == settings.train.model:
        named["train.model"] = settings.train.model
    if stages & {"sendrecv", "signal"}:
        named |= {f"p2p.transports[{n}]": name for n, name in enumerate(settings.p2p.transports or [])}
    return {key: name for key, name in named.items() if name and is_users(name)}
