"""The user's own code: checked here before a cluster starts, then shipped to the nodes."""

import hashlib
import io
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path

from nighttrain.cluster.jobs.project.digest import Tree, code_digest
from nighttrain.cluster.jobs.project.files import FileSelection
from nighttrain.errors import InputError

IMPORT_TIMEOUT_S = 120
MAX_TOTAL_BYTES = 90 << 20  # Ray's Jobs API takes 100 MiB


class Project:
    """The files as they are now: an edit or a `git pull` during the night does not reach its later stages."""

    def __init__(self, folder: Path, files: list[Path], left_out: dict[Path, str]) -> None:
        buffer, sources = io.BytesIO(), hashlib.sha256()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file in files:
                archive.write(file, file.relative_to(folder))
                sources.update(file.read_bytes() if file.suffix in (".py", ".c") else b"")
        self.folder, self.files, self.left_out, self.archive = folder, files, left_out, buffer.getvalue()
        self.digest = sources.hexdigest()[:12]
        """Changes with the source code, committed or not."""


def check_project(functions: dict[str, str], folders: list[Path], excluded: dict[Path, str]) -> Project | None:
    """Imports each function, named by its setting, from the first of `folders` that has one of their modules."""
    if not functions:
        return None
    modules = {name.partition(":")[0].partition(".")[0] for name in functions.values()}
    folder = next((one for one in folders if any(_has_module(one, module) for module in modules)), None)
    try:
        project = _pack(FileSelection(folder, excluded), functions) if folder else None  # or they are installed
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read, and so not sent to the nodes: {error.strerror}") from None
    if reason := _import_error(functions, project):
        hints = [
            f" {path.relative_to(project.folder)} is not sent to the nodes ({why})."
            for path, why in (project.left_out.items() if project else [])
            if project and re.search(rf"['/.]{re.escape(path.name.removesuffix('.py'))}['/.]", reason)
        ]
        places = f"Modules are looked for in {folder or folders[0]} and among the installed packages."
        raise InputError(f"{reason}.{''.join(hints)} {places}")
    return project


def code_digests(functions: Collection[str], project: Project | None, validation: str) -> dict[str, str]:
    """The module of the function `validation` counts for another function only if that imports it."""
    tree: Tree = {file.relative_to(project.folder): file for file in project.files} if project else {}
    return {function: code_digest(function, tree, [validation.partition(":")[0]]) for function in functions}


def _pack(selection: FileSelection, functions: dict[str, str]) -> Project:
    folder = selection.folder
    for setting, function in functions.items():
        module = folder.joinpath(*function.partition(":")[0].split("."))
        for source in filter(Path.is_file, (module.with_suffix(".py"), module / "__init__.py")):
            for path in selection.left_out.keys() & {source, *source.parents}:
                raise InputError(
                    f"{setting}: {function} is in {source}, but {path.relative_to(folder)} is not sent to the nodes "
                    f"({selection.left_out[path]}). Keep your code in {folder}, where git would track it."
                )
    if (size := sum(file.stat().st_size for file in selection.files)) > MAX_TOTAL_BYTES:
        raise InputError(
            f"{folder} holds {size >> 20} MiB of files, and at most {MAX_TOTAL_BYTES >> 20} MiB can be sent to the "
            "nodes. List what they do not need in .gitignore."
        )
    return Project(folder, selection.files, selection.left_out)


def _has_module(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or (folder / module).is_dir()


def _import_error(functions: dict[str, str], project: Project | None) -> str | None:
    """Imports from what the nodes will get, and in a process of its own, since an import may hang or crash."""
    command = [sys.executable, "-B", "-m", __name__, *(part for pair in functions.items() for part in pair)]
    importing = f"importing {', '.join(functions.values())}"
    try:
        with tempfile.TemporaryDirectory(prefix="nighttrain-") as copy:
            if project:
                zipfile.ZipFile(io.BytesIO(project.archive)).extractall(copy)
            done = subprocess.run(
                command, cwd=copy, stdin=subprocess.DEVNULL, capture_output=True, timeout=IMPORT_TIMEOUT_S
            )
    except subprocess.TimeoutExpired:
        raise InputError(f"{importing} took over {IMPORT_TIMEOUT_S} s") from None
    except OSError as error:
        raise InputError(f"{importing} needs room in the temporary folder (TMPDIR): {error}") from None
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"{importing} crashed Python"
