"""A commit of the user's repository, in a folder of its own. Their checkout and its .git are only read."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nighttrain.common.git import ask_git, git
from nighttrain.errors import InputError

CHECKOUT_S = 600


@dataclass(frozen=True)
class Checkout:
    repository: Path
    folder: Path

    @classmethod
    def of(cls, project: Path, ref: str, folder: Path) -> Self:
        repository = Path(git(project, "rev-parse", "--show-toplevel")).resolve()
        commit = ask_git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if commit is None:
            raise InputError(f"{repository} has no commit {ref:.100}. In a shallow clone, fetch it first.")
        _check_out(repository, commit, folder)
        return cls(repository, folder.resolve())

    def counterpart(self, path: Path) -> Path:
        """A path outside the repository is its own."""
        whole = path.parent.resolve() / path.name
        return self.folder / whole.relative_to(self.repository) if whole.is_relative_to(self.repository) else path


def is_bisecting(project: Path) -> bool:
    mark = ask_git(project, "rev-parse", "--git-path", "BISECT_START")
    return mark is not None and (project / mark).exists()


def _check_out(repository: Path, commit: str, folder: Path) -> None:
    # `git worktree` would leave a note in the user's .git. A shallow clone cannot be shared, and is fetched from.
    git(
        repository,
        "clone",
        "--quiet",
        "--shared",
        "--no-checkout",
        "--",
        str(repository),
        str(folder),
        timeout_s=CHECKOUT_S,
    )
    git(
        folder,
        "-c",
        "protocol.version=2",
        "fetch",
        "--quiet",
        "--update-shallow",
        "origin",
        commit,
        timeout_s=CHECKOUT_S,
    )
    git(folder, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", "--detach", commit, timeout_s=CHECKOUT_S)
    for entry in git(folder, "ls-tree", "-r", "-z", commit).split("\0"):
        about, _, path = entry.partition("\t")
        if " commit " in about and (repository / path / ".git").exists():  # a submodule that the user has fetched
            _check_out(repository / path, about.split()[2], folder / path)
