"""Every preset as a deployment: `ingest/fixed` is the deployment `fixed` of the flow `ingest`."""

import asyncio
import contextlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from nighttrain.configs.model import ScheduleSettings
from nighttrain.configs.preset import NIGHTLY, presets
from nighttrain.record import RunRecord

POLL_S = 3


def flow_of(name: str, config: Path | None, project: Path) -> tuple[Flow[..., RunRecord], dict[str, Any]]:
    """A deployment's flow, and the parameters that make it that deployment."""
    flow_name, preset = name.split("/")
    flow: Flow[..., RunRecord] = pkgutil.resolve_name(f"nighttrain.flows.{flow_name}:{flow_name}")
    parameters = {"config": str(config) if config else None, "project": str(project)}
    return flow, parameters | ({"preset": preset} if "preset" in flow.parameters.properties else {})


def all_deployments(config: Path | None, project: Path, schedule: ScheduleSettings) -> list[RunnerDeployment]:
    nightly = Cron(schedule.cron, timezone=schedule.timezone, slug="nightly") if schedule.cron else None
    deployments = []
    for name, preset in presets().items():
        flow, parameters = flow_of(name, config, project)
        deployment = RunnerDeployment.from_flow(
            flow,
            name.split("/")[1],
            description=preset.description,
            parameters=parameters,
            schedule=nightly if name == NIGHTLY else None,
            entrypoint_type=EntrypointType.MODULE_PATH,  # so that it runs from an installed package, in any folder
        )
        deployments.append(deployment)
    return deployments


def serve_deployments(deployments: list[RunnerDeployment], when_ready: Callable[[], None]) -> None:
    """Until interrupted. Runs go one at a time, since two would spoil each other's figures."""
    runner = Runner("nighttrain", query_seconds=POLL_S, limit=1, pause_on_shutdown=False)
    for deployment in deployments:
        runner.add_deployment(deployment)
    when_ready()
    with contextlib.suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(runner.start())
