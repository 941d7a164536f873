"""Which releases of Ray have been tested, how they differ, and the private names that a newer one may have moved.

A node imports this before its Python has been checked. The observer of a user's script reports its own hooks.
"""

from __future__ import annotations

import pkgutil
import subprocess
import sys

from nighttrain.cluster.machine import package_version
from nighttrain.errors import InputError

TESTED = ("2.59", "2.60", "2.61")

FOR_JOBS = (
    "ray._private.internal_api:get_memory_info_reply",
    "ray._private.internal_api:get_state_from_address",
)
FOR_A_REHEARSAL = (
    "ray._private.node:Node.start_api_server",
    "ray._private.parameter:RayParams",
    "ray._private.runtime_env.context:RuntimeEnvContext.exec_worker",
    "ray._private.services:start_ray_process",
    "ray._private.utils:update_envs",
    "ray._private.utils:write_ray_address",
)
FOR_AWS = ("ray.autoscaler._private.aws.node_provider:AWSNodeProvider._create_tags",)


def is_newer(version: str | None) -> bool:
    return version is not None and _minor(version) > _minor(TESTED[-1])


def can_fork_workers(version: str | None) -> bool:
    """Older ones read a worker's job id from the environment as they are imported."""
    return version is not None and _minor(version) >= [2, 61]


def moved(names: tuple[str, ...]) -> list[str]:
    """Those that the Ray in this environment lacks. A tested one has them all, and is not even imported."""
    return [name for name in names if not _exists(name)] if is_newer(package_version("ray")) else []


def describe_moved(version: str | None, names: list[str]) -> str:
    return (
        f"Ray {version} has moved {' and '.join(names)}, which nighttrain uses "
        f"(upgrade nighttrain, or use Ray {TESTED[0]} to {TESTED[-1]})"
    )


def try_ray(names: tuple[str, ...], python: str = sys.executable, version: str | None = None) -> list[str]:
    """Refuses an interpreter's Ray if it lacks one of them. `version` is given unless it is ours. Returns notes."""
    if version and is_newer(version):
        command = [python, "-P", "-m", __name__, *names]
        missing = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    else:
        missing = [] if version else moved(names)
    version = version or package_version("ray")
    if missing:
        raise InputError(f"{describe_moved(version, missing)}.")
    return [f"Ray {version} is newer than {TESTED[-1]}, the last that has been tested."] if is_newer(version) else []


def _minor(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


if __name__ == "__main__":
    print(*moved(tuple(sys.argv[1:])))
