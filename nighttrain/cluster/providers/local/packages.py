"""Installs what `code.packages` asks for and this environment lacks, without changing this environment."""

import hashlib
import importlib.metadata
import shutil
import site
import subprocess
import sys

from filelock import FileLock

from nighttrain.cluster.jobs.shipping import PACKAGE
from nighttrain.cluster.requirements import (
    OUR_PYTHON,
    applicable,
    is_met,
    other_runtime,
    pinned_requirements,
    python_for,
)
from nighttrain.common.home import home
from nighttrain.common.redaction import redact
from nighttrain.errors import InputError

INSTALL_TIMEOUT_S = 900


def environment_with(packages: list[str]) -> tuple[str, dict[str, str]]:
    """The interpreter that has them, and the versions of what was installed for it.

    It is that of a virtual environment which sees this one's packages behind its own, so torch is not fetched again.
    """
    version = python_for(packages)
    if version == OUR_PYTHON and all(map(is_met, applicable(packages))):
        return sys.executable, {}
    here = "\n".join(sorted({f"{one.name} {one.version}" for one in importlib.metadata.distributions()}))
    folder = home() / "packages" / hashlib.sha256(repr((sys.executable, packages)).encode()).hexdigest()[:12]
    python, own = folder / "bin" / "python", folder / "lib" / f"python{version}" / "site-packages"
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        built_on = folder / "built-on.txt"
        if not built_on.exists() or built_on.read_text() != here:  # or it could hide a package that was upgraded here
            _run([_interpreter(version), "-m", "venv", "--clear", str(folder)], packages)
            if version == OUR_PYTHON:
                _run([str(python), "-m", "pip", "uninstall", "--yes", "setuptools"], packages)  # it would hide ours
                outer = [one for one in sys.path if one in (*site.getsitepackages(), site.getusersitepackages())]
                (own / "outer.pth").write_text("".join(f"import site; site.addsitedir({one!r})\n" for one in outer))
                ray = [] if other_runtime(packages) else [f"ray=={importlib.metadata.version('ray')}"]
                wanted = [*ray, *map(str, applicable(packages))]  # no package may bring another Ray unasked
            else:  # it can use none of this one's compiled packages
                (own / PACKAGE.name).symlink_to(PACKAGE)
                wanted = pinned_requirements(packages)
            _run([str(python), "-m", "pip", "install", "--no-input", "--disable-pip-version-check", *wanted], packages)
            built_on.write_text(here)
    installed = {one.name: one.version for one in importlib.metadata.distributions(path=[str(own)])}
    return str(python), {name: installed[name] for name in sorted(installed.keys() - {"pip", "setuptools"})}


def _interpreter(version: str) -> str:
    if found := sys.executable if version == OUR_PYTHON else shutil.which(f"python{version}"):
        return found
    raise InputError(f"code.packages: python=={version} needs python{version} on the PATH")


def _run(command: list[str], packages: list[str]) -> None:
    try:
        subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=INSTALL_TIMEOUT_S, check=True)
    except subprocess.TimeoutExpired:
        raise InputError(f"code.packages: installing them took over {INSTALL_TIMEOUT_S} s") from None
    except subprocess.CalledProcessError as error:
        reason = " ".join((error.stderr or error.stdout).strip().splitlines()[-3:])
        raise InputError(redact(f"code.packages: {', '.join(packages)} cannot be installed: {reason}")) from None
