"""The user's own code: checked here before a cluster starts, then shipped to the nodes."""

import hashlib
import importlib.metadata
import importlib.util
import io
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from nighttrain.errors import InputError, NighttrainError
from nighttrain.user_code import load_function

IMPORT_TIMEOUT_S = 120
MAX_FILE_BYTES = 10 << 20
MAX_TOTAL_BYTES = 90 << 20  # Ray's Jobs API takes 100 MiB
CLUTTER = ("__pycache__", "node_modules", "mlruns", "wandb")
UNSENT = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".parquet", ".pem", ".key", ".env")


class Project:
    """The files as they are now: an edit or a `git pull` during the night does not reach its later stages."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        buffer, sources = io.BytesIO(), hashlib.sha256()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file in files:
                archive.write(file, file.relative_to(folder))
                sources.update(file.read_bytes() if file.suffix in (".py", ".c") else b"")
        self.files, self.archive = files, buffer.getvalue()
        self.digest = sources.hexdigest()[:12]
        """Changes with the source code, committed or not."""


def check_project(functions: dict[str, str], folders: list[Path], unwanted: list[str | None]) -> Project | None:
    """Imports each function, named by its setting, from the first of `folders` that has one of their modules."""
    if not functions:
        return None
    modules = {name.partition(":")[0].partition(".")[0] for name in functions.values()}
    folder = next((one for one in folders if any(_has_module(one, module) for module in modules)), None)
    _import_apart(functions, folder or folders[0])
    if folder is None:  # they are installed
        return None
    files = sorted(_files(folder, {Path(path) for path in unwanted if path}))
    if (size := sum(file.stat().st_size for file in files)) > MAX_TOTAL_BYTES:
        raise InputError(
            f"{folder} holds {size >> 20} MiB of files, and at most {MAX_TOTAL_BYTES >> 20} MiB can be sent to the "
            "nodes. Work from a folder that holds only your code."
        )
    try:
        return Project(folder, files)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read, and so not sent to the nodes: {error.strerror}") from None


def require_packages(packages: list[str]) -> None:
    """Local nodes run in this environment, so what is here is there."""
    for requirement in map(Requirement, packages):
        if requirement.marker and not requirement.marker.evaluate():
            continue
        version = _version(requirement.name)
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            found = f"{version} is installed" if version else "it is not installed"
            raise InputError(f"code.packages asks for {requirement}, but {found}. Run: pip install '{requirement}'")


def require_extra(extra: str, modules: list[str], setting: str) -> None:
    if missing := [module for module in modules if not _is_installed(module)]:
        raise InputError(f"{setting} needs {' and '.join(missing)}. Install nighttrain with its `{extra}` extra.")


def _is_installed(module: str) -> bool:
    found = importlib.util.find_spec(module)
    return found is not None and found.origin is not None  # a folder called wandb is not the package


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _has_module(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or (folder / module).is_dir()


def _import_apart(functions: dict[str, str], folder: Path) -> None:
    """In a process of its own, since an import may hang, crash or change this one."""
    command = [sys.executable, "-B", "-m", __name__, *(part for pair in functions.items() for part in pair)]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=IMPORT_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"importing {', '.join(functions.values())} took over {IMPORT_TIMEOUT_S} s") from None
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"importing {', '.join(functions.values())} crashed Python"
        raise InputError(f"{reason}. Modules are looked for in {folder} and among the installed packages.")


def _files(folder: Path, unwanted: set[Path]) -> Iterator[Path]:
    """Leaves out hidden files, environments, data and anything large."""
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        here = Path(root)
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        if here.resolve() in seen or (here != folder and (here in unwanted or is_environment)):
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = [name for name in folders if not name.startswith(".") and name not in CLUTTER]
        for file in (here / name for name in names if not name.lower().endswith(UNSENT)):
            if (
                not file.name.startswith(".")
                and file not in unwanted
                and file.is_file()
                and file.stat().st_size <= MAX_FILE_BYTES
            ):
                yield file


if __name__ == "__main__":
    for setting, function in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        try:
            load_function(function)
        except NighttrainError as error:
            sys.exit(f"{setting}: {' '.join(str(error).split())}")
