"""What a node needs installed in order to run our stages. nighttrain itself is shipped with each job."""

import importlib.metadata
import importlib.util
import re
import sys

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from nighttrain.cluster.machine import package_version
from nighttrain.errors import InputError

ON_THE_NODES = """
    boto3 charset-normalizer cronsim filelock httpx inflection numpy packaging pandas pillow platformdirs psutil
    pyarrow pydantic pyyaml ray ruamel.yaml tenacity torch torchvision
    """.split()  # noqa: SIM905
"""Users' images must have these, so adding one is an upgrade step. Our other dependencies are for the flow alone."""
OUR_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def node_requirements() -> list[Requirement]:
    """Our own dependencies, with the ranges that we declare."""
    declared = map(Requirement, importlib.metadata.requires("nighttrain") or [])
    return [one for one in declared if one.marker is None and one.name in ON_THE_NODES]


def requirements_of(extra: str) -> list[str]:
    declared = map(Requirement, importlib.metadata.requires("nighttrain") or [])
    return [f"{one.name}{one.specifier}" for one in declared if one.marker and one.marker.evaluate({"extra": extra})]


def applicable(packages: list[str]) -> list[Requirement]:
    """Those for pip, which `python` is not."""
    wanted = [one for one in map(Requirement, packages) if one.name != "python"]
    return [one for one in wanted if not one.marker or one.marker.evaluate()]


def python_for(packages: list[str]) -> str:
    """The minor version that a requirement such as python==3.12 names, or else this one."""
    for one in map(Requirement, packages):
        if one.name == "python":
            if not (found := re.fullmatch(r"==(3\.\d+)(\.\*)?", str(one.specifier))):
                raise InputError(f"{one}: name a minor version, as in python==3.12")
            return found[1]
    return OUR_PYTHON


def other_runtime(packages: list[str]) -> list[str]:
    """The requirements that ask for another Ray or Python than this one. All nodes of a cluster need the same."""
    rays = [str(one) for one in applicable(packages) if one.name.lower() == "ray" and not is_met(one)]
    return rays if python_for(packages) == OUR_PYTHON else [*rays, f"python=={python_for(packages)}"]


def pinned_requirements(packages: list[str]) -> list[str]:
    """All that a node needs: ours at this machine's versions, unless the user's `packages` ask for others."""
    unmet = {canonicalize_name(one.name) for one in applicable(packages) if not is_met(one)}
    unmet |= {canonicalize_name("torchvision")} if "torch" in unmet else set()  # each is built for one torch
    ours = node_requirements()
    for one in ours:
        if canonicalize_name(one.name) not in unmet:
            # Without its local part: a laptop's torch 2.16.0+cpu stands for 2.16.0, which has CUDA.
            one.specifier = SpecifierSet(f"=={Version(importlib.metadata.version(one.name)).public}")
    # nighttrain itself travels with each job. Whatever an index has under that name is not this installation.
    theirs = [one for one in packages if canonicalize_name(Requirement(one).name) not in ("nighttrain", "python")]
    return [*map(str, ours), *theirs]


def is_met(requirement: Requirement) -> bool:
    """By what is installed in this environment."""
    version = package_version(requirement.name)
    if version is not None and requirement.url:  # a version does not say whose build it is
        return requirement.url in (importlib.metadata.distribution(requirement.name).read_text("direct_url.json") or "")
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def require_extra(extra: str, modules: list[str], setting: str) -> None:
    if missing := [module for module in modules if not _is_installed(module)]:
        raise InputError(f"{setting} needs {' and '.join(missing)}. Install nighttrain with its `{extra}` extra.")


def _is_installed(module: str) -> bool:
    found = importlib.util.find_spec(module)
    return found is not None and found.origin is not None  # a folder called wandb is not the package
