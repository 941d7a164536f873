"""Where this installation keeps its local state."""

import os
import stat
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("NIGHTTRAIN_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("nighttrain")


def make_home_private() -> None:
    """It holds records, logs and keys. One that is set up to be shared (setgid or sticky) is left as it is."""
    folder = home()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid == os.geteuid() and status.st_mode & 0o077 and not status.st_mode & (stat.S_ISGID | stat.S_ISVTX):
        folder.chmod(0o700)


def write_private(file: Path, text: str) -> None:
    """Readable by its owner alone, even in a shared folder. A reader finds all of it, or what was there before."""
    draft = file.with_name(f".{file.name}")
    draft.touch(mode=0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(file)
