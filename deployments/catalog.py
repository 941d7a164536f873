"""Every preset as a deployment: `ingest/fixed` is the deployment `fixed` of the flow `ingest`."""

import asyncio
import contextlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from nighttrain.configs.model import ScheduleSettings
from nighttrain.configs.preset import NIGHTLY, presets
from nighttrain.errors import InputError

POLL_S = 3
OUR_SCHEDULE = "nightly"


def flow_of(name: str, config: Path | None, project: Path) -> tuple[Flow[..., Any], dict[str, Any]]:
    """A deployment's flow, and the parameters that make it that deployment."""
    flow_name, preset = name.split("/")
    flow: Flow[..., Any] = pkgutil.resolve_name(f"nighttrain.flows.{flow_name}:{flow_name}")
    parameters = {"config": str(config) if config else None, "project": str(project)}
    return flow, parameters | ({"preset": preset} if "preset" in flow.parameters.properties else {})


def serve_all(
    config: Path | None, project: Path, schedule: ScheduleSettings, when_ready: Callable[[str], None]
) -> None:
    """Until interrupted. Runs go one at a time, since two would spoil each other's figures."""
    runner = Runner("nighttrain", query_seconds=POLL_S, limit=1, pause_on_shutdown=False)
    ids = {name: cast(UUID, runner.add_deployment(_deployment(name, config, project))) for name in presets()}
    when_ready(_keep_schedule(ids[NIGHTLY], schedule))
    with contextlib.suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(runner.start())


def deploy_all(config: Path | None, project: Path, schedule: ScheduleSettings, pool: str) -> str:
    """Returns when the nightly runs, in words."""
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"Prefect has no work pool {pool}. Create it: prefect work-pool create {pool} --type process"
            ) from None
    ids = {name: cast(UUID, _deployment(name, config, project).apply(work_pool_name=pool)) for name in presets()}
    return _keep_schedule(ids[NIGHTLY], schedule)


def _deployment(name: str, config: Path | None, project: Path) -> RunnerDeployment:
    flow, parameters = flow_of(name, config, project)
    deployment = RunnerDeployment.from_flow(
        flow,
        name.split("/")[1],
        description=presets()[name].description,
        parameters=parameters,
        entrypoint_type=EntrypointType.MODULE_PATH,  # so that it runs from an installed package, in any folder
    )
    # An update sends the fields that are set. These are people's to change in the UI, and must survive it.
    deployment.model_fields_set.difference_update({"schedules", "paused", "tags"})
    return deployment


def _keep_schedule(deployment: UUID, settings: ScheduleSettings) -> str:
    """Makes our schedule say what the settings say. A pause stays, and so do schedules that others added."""
    with get_client(sync_client=True) as client:
        ours = next((one for one in client.read_deployment_schedules(deployment) if one.slug == OUR_SCHEDULE), None)
        if settings.cron is None:
            if ours:
                client.delete_deployment_schedule(deployment, ours.id)
            return "has no schedule"
        wanted = CronSchedule(cron=settings.cron, timezone=settings.timezone)
        if ours is None:
            client.create_deployment_schedules(
                deployment, [DeploymentScheduleCreate(schedule=wanted, slug=OUR_SCHEDULE)]
            )
        elif ours.schedule != wanted:
            client.update_deployment_schedule(deployment, ours.id, schedule=wanted)
        is_paused = client.read_deployment(deployment).paused or (ours and not ours.active)
    return f"{'is paused, and would run' if is_paused else 'runs'} at {settings.cron} ({settings.timezone})"
