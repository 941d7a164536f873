"""The weights, the checkpoint and the user's functions that a run needs."""

from nighttrain.configs.model import RunSettings
from nighttrain.errors import CheckError, InfrastructureError, InputError
from nighttrain.project import require_extra
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import StoredCheckpoint
from nighttrain.train.settings import is_users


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
    return found


def check_weights(settings: RunSettings) -> None:
    weights = settings.train.weights
    if weights is None:
        return
    if weights.startswith("hf://") or weights.endswith(".safetensors"):
        require_extra("hub", ["huggingface_hub", "safetensors"], "train.weights")
    if not weights.startswith("hf://") and not Location(uri=weights, endpoint=settings.data.endpoint).exists():
        raise InputError(f"train.weights: {weights} does not exist")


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
    if checkpoint:
        named["the checkpoint's model"] = checkpoint.manifest.recipe.model
    if stages & {"sendrecv", "signal"}:
        named |= {f"p2p.transports[{n}]": name for n, name in enumerate(settings.p2p.transports or [])}
    return {key: name for key, name in named.items() if name and is_users(name)}
