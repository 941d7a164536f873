"""Where this installation keeps its local state."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("NIGHTTRAIN_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("nighttrain")
