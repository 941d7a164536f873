"""Installs what `code.packages` asks for and this environment lacks, without changing this environment."""

import hashlib
import importlib.metadata
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

from filelock import FileLock

from nighttrain.cluster.requirements import applicable, is_met
from nighttrain.common.home import home
from nighttrain.common.redaction import redact
from nighttrain.errors import InputError

INSTALL_TIMEOUT_S = 900


def environment_with(packages: list[str]) -> tuple[str, dict[str, str]]:
    """The interpreter that has them, and the versions of what was installed for it.

    It is that of a virtual environment which sees this one's packages behind its own, so torch is not fetched again.
    """
    if all(map(is_met, applicable(packages))):
        return sys.executable, {}
    here = "\n".join(sorted({f"{one.name} {one.version}" for one in importlib.metadata.distributions()}))
    folder = home() / "packages" / hashlib.sha256(repr((sys.executable, packages)).encode()).hexdigest()[:12]
    python, own = folder / "bin" / "python", Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        built_on = folder / "built-on.txt"
        if not built_on.exists() or built_on.read_text() != here:  # or it could hide a package that was upgraded here
            _run([sys.executable, "-m", "venv", "--clear", str(folder)], packages)
            outer = [place for place in sys.path if place in (*site.getsitepackages(), site.getusersitepackages())]
            (own / "outer.pth").write_text("".join(f"import site; site.addsitedir({place!r})\n" for place in outer))
            ray = f"ray=={importlib.metadata.version('ray')}"  # no package may bring another
            _run(
                [str(python), "-m", "pip", "install", "--no-input", "--disable-pip-version-check", ray, *packages],
                packages,
            )
            built_on.write_text(here)
    installed = {one.name: one.version for one in importlib.metadata.distributions(path=[str(own)])}
    return str(python), {name: installed[name] for name in sorted(installed.keys() - {"pip", "setuptools"})}


def _run(command: list[str], packages: list[str]) -> None:
    try:
        subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=INSTALL_TIMEOUT_S, check=True)
    except subprocess.TimeoutExpired:
        raise InputError(f"code.packages: installing them took over {INSTALL_TIMEOUT_S} s") from None
    except subprocess.CalledProcessError as error:
        reason = " ".join((error.stderr or error.stdout).strip().splitlines()[-3:])
        raise InputError(redact(f"code.packages: {', '.join(packages)} cannot be installed: {reason}")) from None
