"""The software and the machine behind a run."""

from pathlib import Path
from typing import Any

from nighttrain.cluster.jobs.project import Project
from nighttrain.cluster.jobs.shipping import own_code
from nighttrain.cluster.machine import describe_machine
from nighttrain.cluster.requirements import node_requirements
from nighttrain.results.commits import current_commit


def describe_environment(folder: Path, project: Project | None, packages: list[str]) -> dict[str, Any]:
    """Of this machine. Where the work is done elsewhere, provisioning puts a trainer's node in its place."""
    names = ["nighttrain", "prefect", *(one.name for one in node_requirements()), *packages]
    return {
        **describe_machine(names),
        "git_commit": current_commit(folder),
        "code_digest": "+".join(code.digest for code in (own_code(), project) if code),
    }
