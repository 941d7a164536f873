"""A commit of the user's repository, in a folder of its own. Their checkout and its .git are only read."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nighttrain.errors import InputError

GIT_TIMEOUT_S = 600
# A git hook has these set, and they would point our checkout at the user's index and files.
NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


@dataclass(frozen=True)
class Checkout:
    repository: Path
    folder: Path

    @classmethod
    def of(cls, project: Path, ref: str, folder: Path) -> Self:
        repository = Path(_git(project, "rev-parse", "--show-toplevel")).resolve()
        try:
            commit = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except InputError:
            raise InputError(f"{repository} has no commit {ref:.100}. In a shallow clone, fetch it first.") from None
        _check_out(repository, commit, folder)
        return cls(repository, folder.resolve())

    def counterpart(self, path: Path) -> Path:
        """A path outside the repository is its own."""
        whole = path.parent.resolve() / path.name
        return self.folder / whole.relative_to(self.repository) if whole.is_relative_to(self.repository) else path


def is_bisecting(project: Path) -> bool:
    try:
        return (project / _git(project, "rev-parse", "--git-path", "BISECT_START")).exists()
    except InputError:
        return False


def _check_out(repository: Path, commit: str, folder: Path) -> None:
    # `git worktree` would leave a note in the user's .git. A shallow clone cannot be shared, and is fetched from.
    _git(repository, "clone", "--quiet", "--shared", "--no-checkout", "--", str(repository), str(folder))
    _git(folder, "-c", "protocol.version=2", "fetch", "--quiet", "--update-shallow", "origin", commit)
    _git(folder, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", "--detach", commit)
    for entry in _git(folder, "ls-tree", "-r", "-z", commit).split("\0"):
        about, _, path = entry.partition("\t")
        if " commit " in about and (repository / path / ".git").exists():  # a submodule that the user has fetched
            _check_out(repository / path, about.split()[2], folder / path)


def _git(folder: Path, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, capture_output=True, timeout=GIT_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"git cannot be run in {folder}: {error}") from None
    if done.returncode:
        raise InputError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")
