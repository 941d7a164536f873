"""Turns a child of the fork server into a Ray worker. It takes the place of Ray's private `setup_worker.py`."""

import argparse
import os
import runpy
import shlex
import site
import sys

from ray._private.runtime_env.context import RuntimeEnvContext
from ray._private.utils import update_envs
from ray.core.generated.common_pb2 import Language  # type: ignore[attr-defined]

# What Ray's jobs, Train and Data set for their own workers. No library reads these as it loads.
READ_LATE = (
    "AWS_ENDPOINT_URL_S3",
    "NIGHTTRAIN_",
    "PYTHONPATH",
    "RAY_JOB_STOP_WAIT_TIME_S",
    "RAY_EXPERIMENTAL_NOSET_",
    "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC",
    "RAY_worker_niceness",
    "__RAY_DATA_OPERATOR_ID",
)
# Releases of Ray differ in the others, such as a container.
UNDERSTOOD = ("env_vars", "command_prefix", "py_executable")


def run_worker(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    known, command = parser.parse_known_args(arguments)
    context = RuntimeEnvContext.deserialize(known.context)
    if known.language != "PYTHON" or command[0].startswith("-") or not is_plain(context):
        context.exec_worker(command, Language.Value(known.language))  # a new interpreter, as Ray would start

    update_envs(context.env_vars)
    if context.command_prefix:
        os.chdir(*shlex.split(context.command_prefix[1]))
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)  # a new interpreter would import the first on this path
    site.execsitecustomize()
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def is_plain(context: RuntimeEnvContext) -> bool:
    """Whether the modules that are loaded already are those that this runtime environment would load."""
    changed = [name for name, value in context.env_vars.items() if os.environ.get(name) != value]
    only_changes_folder = context.command_prefix[::2] == ["cd", "&&"] and len(context.command_prefix) == 3
    return (
        all(name.startswith(READ_LATE) for name in changed)
        and (only_changes_folder or not context.command_prefix)
        and context.py_executable == sys.executable
        and not any(value for name, value in vars(context).items() if name not in UNDERSTOOD)
    )
