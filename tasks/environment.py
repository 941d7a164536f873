"""The software and the machine behind a run."""

import subprocess
from pathlib import Path
from typing import Any

from nighttrain.cluster.jobs.project import Project
from nighttrain.cluster.jobs.shipping import own_code
from nighttrain.cluster.machine import describe_machine
from nighttrain.cluster.requirements import node_requirements


def describe_environment(folder: Path, project: Project | None, packages: list[str]) -> dict[str, Any]:
    """Of this machine. Where the work is done elsewhere, provisioning puts a trainer's node in its place."""
    names = ["nighttrain", "prefect", *(one.name for one in node_requirements()), *packages]
    return {
        **describe_machine(names),
        "git_commit": _git_commit(folder),
        "code_digest": "+".join(code.digest for code in (own_code(), project) if code),
    }


def _git_commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=10, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
