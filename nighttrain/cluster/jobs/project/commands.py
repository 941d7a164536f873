"""What can be known of a job's command without running it."""

import contextlib
import re
import shlex
import subprocess
from pathlib import Path

from nighttrain.errors import InputError

_STARTS_TORCHRUN = re.compile(
    r"(^|[;&|]|\b(exec|run)\s)\s*(\w+=\S*\s+)*torchrun\s|-m\s+torch\.distributed\.(run|launch)\b", re.MULTILINE
)
_RUNS_A_FILE = re.compile(r"python[\d.]*|(ba|z)?sh")


def check_command(setting: str, command: str, folder: Path, files: list[Path], left_out: dict[Path, str]) -> None:
    """`files` go to the nodes, and `left_out` has what does not, with the reasons."""
    syntax = subprocess.run(["bash", "-n", "-c", command], capture_output=True, text=True, errors="replace", timeout=60)
    if syntax.returncode:
        raise InputError(f"{setting} is not a shell command: {syntax.stderr.splitlines()[0]}")
    if _STARTS_TORCHRUN.search(command):
        raise InputError(
            f"{setting} starts torchrun, which nighttrain does itself, on every node of the job's role. "
            "Set `launcher: torchrun`, and leave only the script's own command, such as `python train.py`."
        )
    if (script := script_of(command)) is None:
        return
    path = folder / script
    if path not in files:
        reasons = [left_out[one] for one in (path, *path.parents) if one in left_out]
        problem = f"is not sent to the nodes ({reasons[0]})" if reasons else f"does not exist in {folder}"
        raise InputError(f"{setting} runs {script}, which {problem}.")
    if _words(command)[0] == script and ("/" not in script or not path.stat().st_mode & 0o100):
        interpreter = "python" if script.endswith(".py") else "bash"
        raise InputError(f"{setting}: the shell cannot run {script} by itself. Write `{interpreter} {script}`.")


def _words(command: str) -> list[str]:
    with contextlib.suppress(ValueError):  # bash reads more than shlex does
        return shlex.split(command, comments=True)
    return []


def script_of(command: str) -> str | None:
    """The file of the project that the command starts with, where that is plain to see."""
    words = _words(command)
    if words and _RUNS_A_FILE.fullmatch(words[0]):
        words = [word for word in words[1:] if word not in ("-u", "-e", "-x")]
    is_plain = words and re.fullmatch(r"(\./)?\w[\w ./-]*\.(py|sh)", words[0])
    return words[0] if is_plain else None
