"""Sends code to a cluster with each job: the user's, and nighttrain itself, from this very installation."""

import functools
import os
from pathlib import Path
from typing import Any

import nighttrain
from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.jobs.project import Project

PACKAGE = Path(nighttrain.__file__).parent


@functools.cache
def own_code() -> Project:
    files = [
        Path(folder, name)
        for folder, _, names in os.walk(PACKAGE, followlinks=True)  # in a checkout, `configs` is a link
        for name in names
        if name.endswith((".py", ".c", ".yaml"))
    ]
    return Project(PACKAGE.parent, sorted(files), left_out={})


def runtime_env(api: JobsApi, project: Project | None) -> dict[str, Any]:
    """Uploads afresh for each job, since Ray drops a package that no job uses."""
    ours = {} if api.has_our_code else {"py_modules": [api.upload(own_code().archive)]}
    return ours | ({"working_dir": api.upload(project.archive)} if project else {})
