import subprocess
import sys

# Libraries are imported first: what they do on import is not ours.
PROGRAM = """
import importlib, logging, os, pkgutil
import prefect, pyarrow, numpy, httpx

def state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    filters = [one for logger in loggers for one in getattr(logger, "filters", [])]
    return dict(os.environ), [one for one in filters if not type(one).__module__.startswith("prefect.")]

before = state()
import nighttrain.__main__
for name in ("cli", "deployments", "flows", "tasks", "configs", "stages", "results"):
    package = importlib.import_module(f"nighttrain.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
assert state() == before
"""


def test_importing_the_flows_changes_no_variable_and_no_log_filter():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
