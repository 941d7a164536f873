"""A real git repository, and a regression that came with some of its commits."""

import os
import subprocess

from nighttrain.results.commits import add_commits, current_commit
from tests.support.records import SLOW_DECODING, a_record, judged, store

SUBJECTS = ["Tidy the README", "Decode with Pillow's reducing_gap", "Log each epoch's time"]


def git(folder, *arguments):
    options = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    own = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", *options, *arguments], cwd=folder, env=own, check=True, capture_output=True)


def commit(folder, *subjects):
    for subject in subjects:
        git(folder, "commit", "--allow-empty", "--allow-empty-message", "-m", subject)
    return current_commit(folder)


def a_repository(folder, remote="git@git.example.org:team/nightly.git"):
    folder.mkdir(exist_ok=True)
    git(folder, "init")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    return folder


def a_regression(storage, folder, subjects=SUBJECTS, nights=12):
    """Ingest has halved tonight, after these commits and a new Pillow."""
    before = commit(folder, "Start")
    for night in range(nights):
        record = a_record(night, stages=["ingest"])
        record.environment["git_commit"] = before
        store(record, storage)
    record = a_record(nights, stages=["ingest"], times=SLOW_DECODING)
    record.environment["git_commit"] = commit(folder, *subjects)
    record.environment["packages"]["pillow"] = "12.0.0"
    add_commits(judged(record, storage).verdict, folder)
    return store(record, storage)


def commit_files(folder, files, subject="Change"):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    return commit(folder, subject)


def contents(folder):
    """Of every file, those of .git too. Its index is only a cache, which any `git status` refreshes."""
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != "index"}
