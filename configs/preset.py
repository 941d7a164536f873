"""What ships with nighttrain: its cluster files, and a preset for each deployment, such as `ingest-fixed.yaml`."""

import difflib
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from nighttrain.cluster.settings import SHIPPED_CLUSTERS
from nighttrain.common.yaml_file import parse_yaml
from nighttrain.errors import InputError
from nighttrain.stages import STAGES

NIGHTLY = "nightly/full"
COMPARISON = "ab/compare"
SHORT_NAMES = {"nightly": NIGHTLY}


class Preset(BaseModel):
    name: str
    description: str
    stages: list[str]
    variants: dict[str, str] = {}
    """For a stage that is not the usual one of its name, its key in STAGES."""
    data_nodes: Literal["no", "fixed", "autoscaling"] | None = None
    """Those of the cluster that it is named after."""
    settings: dict[str, Any] = {}
    """The few keys that make this deployment what it is. The top level of a settings file may not contradict them."""
    defaults: dict[str, Any] = {}
    """Keys that the user's settings file overrides."""
    rehearsal_defaults: dict[str, Any] = {}
    """The same, on the local provider only."""


@functools.cache
def presets() -> dict[str, Preset]:
    files = {
        file.stem.replace("-", "/", 1): file for file in sorted((Path(__file__).parent / "presets").glob("*.yaml"))
    }
    return {name: Preset(name=name, **parse_yaml(file.read_text(), str(file))) for name, file in files.items()}


def find_preset(name: str) -> Preset:
    if (preset := presets().get(SHORT_NAMES.get(name, name))) is None:
        close = difflib.get_close_matches(name, [*presets(), *SHORT_NAMES], n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(f"There is no deployment {name}.{hint} The deployments are {', '.join(presets())}.")
    return preset


def own_preset(name: str, stages: Sequence[str]) -> Preset:
    """For a flow of the user's. Under a deployment's name, it has that deployment's settings and history."""
    if not re.fullmatch(r"\w.{0,99}", name) or not name.isprintable():
        raise InputError(f"{name!r:.120} cannot name a run. Start with a letter or digit, and use at most 100.")
    known = presets().get(SHORT_NAMES.get(name, name)) or Preset(name=name, description="", stages=[])
    followers = [follower for stage in stages if stage in STAGES for follower in STAGES[stage].followed_by]
    return known.model_copy(update={"stages": list(dict.fromkeys([*stages, *followers]))})


def cluster_path(file: str) -> Path:
    return Path(__file__).parent / "clusters" / f"{file}.yaml" if file in SHIPPED_CLUSTERS else Path(file)
