"""Python imports the first module of this name on its path as it starts. In a job's processes, that is this one."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "sitecustomize":
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    if (hidden := importlib.machinery.PathFinder.find_spec(__name__, others)) and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
    if "NIGHTTRAIN_OBSERVER" in os.environ:
        importlib.import_module("nighttrain_observer.hooks").install()
