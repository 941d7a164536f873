"""Runs git on the repository that holds a folder."""

import os
import subprocess
from pathlib import Path

from nighttrain.errors import InputError

# A git hook has these set, and they would point the command at the hook's repository, whatever the folder.
NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def git(folder: Path, *arguments: str, timeout_s: float = 60) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    command = ["git", "--no-optional-locks", *arguments]  # or even `status` would write to the user's index
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=timeout_s)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"git cannot be run in {folder}: {error}") from None
    if done.returncode:
        raise InputError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def ask_git(folder: Path, *arguments: str) -> str | None:
    """None if git is missing or fails, as it does outside a repository."""
    try:
        return git(folder, *arguments)
    except InputError:
        return None
