"""What a node needs installed in order to run our stages. nighttrain itself is shipped with each job."""

import importlib.metadata
import importlib.util

from packaging.requirements import Requirement

from nighttrain.cluster.machine import package_version
from nighttrain.errors import InputError

ON_THE_NODES = """
    boto3 charset-normalizer cronsim filelock httpx inflection numpy packaging pandas pillow platformdirs psutil
    pyarrow pydantic pyyaml ray ruamel.yaml tenacity torch torchvision
    """.split()  # noqa: SIM905
"""Users' images must have these, so adding one is an upgrade step. Our other dependencies are for the flow alone."""


def node_requirements() -> list[Requirement]:
    """Our own dependencies, with the ranges that we declare."""
    declared = map(Requirement, importlib.metadata.requires("nighttrain") or [])
    return [one for one in declared if one.marker is None and one.name in ON_THE_NODES]


def requirements_of(extra: str) -> list[str]:
    declared = map(Requirement, importlib.metadata.requires("nighttrain") or [])
    return [f"{one.name}{one.specifier}" for one in declared if one.marker and one.marker.evaluate({"extra": extra})]


def applicable(packages: list[str]) -> list[Requirement]:
    return [one for one in map(Requirement, packages) if not one.marker or one.marker.evaluate()]


def is_met(requirement: Requirement) -> bool:
    """By what is installed in this environment."""
    version = package_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def require_extra(extra: str, modules: list[str], setting: str) -> None:
    if missing := [module for module in modules if not _is_installed(module)]:
        raise InputError(f"{setting} needs {' and '.join(missing)}. Install nighttrain with its `{extra}` extra.")


def _is_installed(module: str) -> bool:
    found = importlib.util.find_spec(module)
    return found is not None and found.origin is not None  # a folder called wandb is not the package
