"""Deployments that clone their project, for workers that do not have this machine's folders."""

import os
from pathlib import Path
from typing import Any

from nighttrain.common.git import ask_git
from nighttrain.configs.model import PrefectSettings
from nighttrain.errors import InputError


def paths_in_repository(settings_file: Path | None, project: Path) -> tuple[Path | None, Path]:
    """The settings file from the project's folder, and that folder from the top of its repository."""
    if (prefix := ask_git(project, "rev-parse", "--show-prefix")) is None:
        raise InputError(f"prefect.repository is set, but {project} is in no git repository. Deploy from a clone.")
    if settings_file is None:
        return None, Path(prefix)
    relative = os.path.relpath(settings_file, project)
    if not ask_git(project, "ls-files", "--", relative):
        raise InputError(f"git does not track {settings_file}, so a clone would lack it. Commit it, and push.")
    return Path(relative), Path(prefix)


def pull_steps(settings: PrefectSettings) -> list[dict[str, Any]]:
    token = settings.token_block and f"{{{{ prefect.blocks.secret.{settings.token_block} }}}}"
    options = {"repository": settings.repository, "branch": settings.branch, "access_token": token}
    return [{"prefect.deployments.steps.git_clone": {key: value for key, value in options.items() if value}}]
