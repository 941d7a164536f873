"""The user's own code: checked here before a cluster starts, then shipped to the nodes."""

import hashlib
import io
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nighttrain.cluster.jobs.project.commands import check_command, script_of
from nighttrain.cluster.jobs.project.digest import Tree, code_digest, command_digest
from nighttrain.cluster.jobs.project.files import FileSelection
from nighttrain.errors import InputError

IMPORT_TIMEOUT_S = 120
MOST_HINTS = 3
MAX_TOTAL_BYTES = 90 << 20  # Ray's Jobs API takes 100 MiB


class Project:
    """The files as they are now: an edit or a `git pull` during the night does not reach its later stages."""

    def __init__(self, folder: Path, files: list[Path], left_out: dict[Path, str]) -> None:
        buffer, sources = io.BytesIO(), hashlib.sha256()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file in files:
                archive.write(file, file.relative_to(folder))
                sources.update(file.read_bytes() if file.suffix in (".py", ".c", ".sh") else b"")
        self.folder, self.files, self.left_out, self.archive = folder, files, left_out, buffer.getvalue()
        self.digest = sources.hexdigest()[:12]
        """Changes with the source code, committed or not."""

    def why_missing(self, error: str) -> str:
        """A sentence for each file or folder that the error names, and that stayed here."""
        sentences = []
        for path, reason in self.left_out.items():
            name = re.escape(path.name.removesuffix(".py"))
            if path.name != "__pycache__" and re.search(rf"""['"/. ]{name}(['"/.:]|$)""", error, re.MULTILINE):
                sentences.append(f" {path.relative_to(self.folder)} is not sent to the nodes ({reason}).")
        return "".join(sentences[:MOST_HINTS])

    def tree(self) -> Tree:
        return {file.relative_to(self.folder): file for file in self.files}


@dataclass(frozen=True)
class Code:
    """What a run calls of the user's code, each by the setting that names it."""

    functions: dict[str, str]
    commands: dict[str, str] = field(default_factory=dict)
    included: Sequence[str] = ()
    """Files and folders that go to the nodes although they would stay."""
    python: str = sys.executable


def check_project(code: Code, folders: list[Path], excluded: dict[Path, str]) -> Project | None:
    """The project is the first of `folders` that has one of the functions' modules, or of the commands' scripts."""
    if not code.functions and not code.commands:
        return None
    modules = {name.partition(":")[0].partition(".")[0] for name in code.functions.values()}
    scripts = filter(None, map(script_of, code.commands.values()))
    modules |= {Path(script).parts[0] for script in scripts}
    having = (one for one in folders if any(_has_module(one, module) for module in modules))
    folder = next(having, folders[0] if code.commands else None)
    try:
        project = _pack(folder, code, excluded) if folder else None  # or they are installed
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read, and so not sent to the nodes: {error.strerror}") from None
    if code.functions and (reason := _import_error(code, project)):
        places = f"Modules are looked for in {folder or folders[0]} and among the installed packages."
        raise InputError(f"{reason}.{project.why_missing(reason) if project else ''} {places}")
    return project


def code_digests(code: Code, project: Project | None, validation: str) -> dict[str, str]:
    """The module of the function `validation` counts for another function only if that imports it."""
    tree = project.tree() if project else {}
    digests = {name: code_digest(name, tree, [validation.partition(":")[0]]) for name in code.functions.values()}
    return digests | {setting: command_digest(command, tree) for setting, command in code.commands.items()}


def _pack(folder: Path, code: Code, excluded: dict[Path, str]) -> Project:
    if absent := [name for name in code.included if not (folder / name).exists()]:
        raise InputError(f"code.include: {absent[0]} does not exist in {folder}.")
    selection = FileSelection(folder, excluded, code.included, with_data=bool(code.commands))
    folder = selection.folder
    for setting, command in code.commands.items():
        check_command(setting, command, folder, selection.files, selection.left_out)
    for setting, function in code.functions.items():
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
    return (folder / f"{module}.py").is_file() or (folder / module).exists()


def _import_error(code: Code, project: Project | None) -> str | None:
    """Imports from what the nodes will get, and in a process of its own, since an import may hang or crash."""
    command = [code.python, "-B", "-m", __name__, *(part for pair in code.functions.items() for part in pair)]
    importing = f"importing {', '.join(code.functions.values())}"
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
