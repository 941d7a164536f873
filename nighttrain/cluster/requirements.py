"""What a node needs installed in order to run our stages. nighttrain itself is shipped with each job."""

import importlib.metadata

from packaging.requirements import Requirement

ONLY_FOR_THE_FLOW = {"prefect", "pathspec", "uvicorn", "typer", "jinja2", "matplotlib", "scipy", "rich"}


def node_requirements() -> list[Requirement]:
    """Our own dependencies, with the ranges that we declare."""
    declared = map(Requirement, importlib.metadata.requires("nighttrain") or [])
    return [one for one in declared if one.marker is None and one.name not in ONLY_FOR_THE_FLOW]
