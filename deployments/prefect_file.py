"""The prefect.yaml that `nighttrain init` writes, for people who deploy with Prefect's own command."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from nighttrain.configs.model import ScheduleSettings
from nighttrain.configs.preset import NIGHTLY, presets

PREFECT_FILE = "prefect.yaml"
SCHEDULE_SLUG = "nightly"
HEADER = """\
# This file is for `prefect deploy --all`. `nighttrain deploy` and `nighttrain serve` read nighttrain.yaml instead.
# First run `prefect work-pool create nighttrain --type process`, or name an existing work pool below.
# The pool's workers need nighttrain installed, and they need this folder at the same path.
"""


def prefect_template(project: Path) -> str:
    pool = CommentedMap(name="nighttrain")
    pool.yaml_set_anchor("pool")
    content = {
        "name": project.name,
        "definitions": {"work_pool": pool},
        "pull": [{"prefect.deployments.steps.set_working_directory": {"directory": str(project)}}],
        "deployments": [_deployment(name, project) | {"work_pool": pool} for name in presets()],
    }
    text = io.StringIO()
    YAML().dump(content, text)
    return HEADER + text.getvalue()


def _deployment(name: str, project: Path) -> dict[str, Any]:
    flow, preset = name.split("/")
    has_siblings = sum(other.startswith(f"{flow}/") for other in presets()) > 1
    deployment: dict[str, Any] = {
        "name": preset,
        "description": presets()[name].description,
        "entrypoint": f"nighttrain.flows.{flow}:{flow}",
        "parameters": {"project": str(project)} | ({"preset": preset} if has_siblings else {}),
        "tags": ["nighttrain"],
    }
    if name == NIGHTLY:
        deployment["schedules"] = [
            ScheduleSettings().model_dump(include={"cron", "timezone"}) | {"slug": SCHEDULE_SLUG}
        ]
    return deployment
