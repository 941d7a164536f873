"""What turns an instance into a node: Python, the packages at this machine's versions, and Ray's start."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from packaging.version import InvalidVersion, Version

from nighttrain.cluster.machine import installed_packages
from nighttrain.cluster.requirements import pinned_requirements, python_for

NODE_FOLDER = "/opt/nighttrain"
PYTHON = f"{NODE_FOLDER}/venv/bin/python"
DASHBOARD_PORT = 8265
PROVIDER_MODULE = "nighttrain_node_provider"

# uv keeps the versions that its output file already has, unless the user's packages rule one out.
_INSTALL = f"""\
cd {NODE_FOLDER}
PATH="$PATH:$HOME/.local/bin:{NODE_FOLDER}/tools/bin"
command -v uv >/dev/null || python3 -m pip install --quiet --target tools uv
uv venv --allow-existing --python {{version}} venv
uv pip compile --quiet --python {PYTHON} --no-header --no-annotate requirements.txt --output-file versions.txt
uv pip install --python {PYTHON} --compile-bytecode --requirement versions.txt
cp {PROVIDER_MODULE}.py venv/lib/python*/site-packages/
"""


def node_files(setup_commands: list[str], packages: list[str]) -> dict[str, str]:
    """Files rather than command lines, because a command or a requirement may hold the password of an index."""
    return {
        "requirements.txt": "".join(f"{line}\n" for line in pinned_requirements(packages)),
        "versions.txt": "".join(_versions_here()),
        f"{PROVIDER_MODULE}.py": Path(__file__).with_name("ray_node_provider.py").read_text(),
        "setup.sh": "\n".join(["set -e", *setup_commands, _INSTALL.format(version=python_for(packages))]),
    }


def _versions_here() -> Iterator[str]:
    for name, version in installed_packages().items():
        with contextlib.suppress(InvalidVersion):  # such as a Linux distribution's 2.1ubuntu1
            yield f"{name}=={Version(version).public}\n"


def commands(region: str) -> dict[str, list[str]]:
    """Every list of the launcher's, since its defaults install a nightly Ray and open the dashboard to the network."""
    start = (
        "ulimit -n 65536; unset OMP_NUM_THREADS PYTHONWARNINGS; "  # the launcher sets both, and jobs would inherit them
        f"export PATH={NODE_FOLDER}/venv/bin:$PATH AWS_DEFAULT_REGION={region} RAY_USAGE_STATS_ENABLED=0 "
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor; ray start"
    )
    return {
        "initialization_commands": [],
        "setup_commands": [],
        "head_setup_commands": [f"bash {NODE_FOLDER}/setup.sh"],
        "worker_setup_commands": [f"bash {NODE_FOLDER}/setup.sh"],
        "head_start_ray_commands": [
            f"{start} --head --port=6379 --dashboard-host=127.0.0.1 --dashboard-port={DASHBOARD_PORT} "
            "--autoscaling-config=~/ray_bootstrap_config.yaml"
        ],
        "worker_start_ray_commands": [f"{start} --address=$RAY_HEAD_IP:6379"],
    }
