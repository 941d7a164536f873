"""Sends code to a cluster with each job: the user's, and nighttrain itself, from this very installation."""

import functools
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nighttrain
from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.jobs.project import Project

PACKAGE = Path(nighttrain.__file__).parent
CLEAN_UP_S = 25
"""A job that starts processes has this long to end them, once it is told to stop."""


@dataclass(frozen=True)
class Extras:
    """What one kind of job needs beside the code."""

    py_modules: list[bytes] = field(default_factory=list)
    """Zip files."""
    env_vars: dict[str, str] = field(default_factory=dict, repr=False)
    starts_processes: bool = False


@functools.cache
def own_code() -> Project:
    files = [
        Path(folder, name)
        for folder, _, names in os.walk(PACKAGE, followlinks=True)  # in a checkout, `configs` is a link
        for name in names
        if name.endswith((".py", ".c", ".yaml"))
    ]
    return Project(PACKAGE.parent, sorted(files), left_out={})


def runtime_env(
    api: JobsApi, project: Project | None, extras: Extras | None = None, job_id: str = ""
) -> dict[str, Any]:
    """Uploads afresh for each job, since Ray drops a package that no job uses."""
    extras = extras or Extras()
    modules = extras.py_modules if api.has_our_code else [own_code().archive, *extras.py_modules]
    parts = {
        "py_modules": [api.upload(archive) for archive in modules],
        # Each job gets its own copy of the folder, so that none finds what an earlier one wrote there.
        "working_dir": project and api.upload(project.archive, salt=job_id),
        "env_vars": extras.env_vars
        | ({"RAY_JOB_STOP_WAIT_TIME_S": str(CLEAN_UP_S)} if extras.starts_processes else {}),
        "pip": api.pip_packages,
        "py_executable": api.worker_python and shlex.quote(api.worker_python),
    }
    return {name: part for name, part in parts.items() if part}
