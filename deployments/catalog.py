"""Every preset as a deployment: `ingest/fixed` is the deployment `fixed` of the flow `ingest`."""

import asyncio
import contextlib
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner

from nighttrain.configs.loader import Request
from nighttrain.configs.model import PrefectSettings
from nighttrain.configs.preset import NIGHTLY, find_preset, presets
from nighttrain.deployments.from_git import paths_in_repository
from nighttrain.deployments.prefect_file import SCHEDULE_SLUG
from nighttrain.deployments.registration import Registration
from nighttrain.deployments.schedule import check_schedule
from nighttrain.errors import InputError

POLL_S = 3


def flow_of(name: str, config: Path | None, project: Path) -> tuple[Flow[..., Any], dict[str, Any]]:
    """A deployment's flow, and the parameters that make it that deployment."""
    flow_name, preset = name.split("/")
    flow: Flow[..., Any] = pkgutil.resolve_name(f"nighttrain.flows.{flow_name}:{flow_name}")
    parameters = {"config": str(config) if config else None, "project": str(project)}
    return flow, parameters | ({"preset": preset} if "preset" in flow.parameters.properties else {})


class _Registered(RunnerDeployment):
    """Tells the runner which deployment to poll. Given any other, the runner would register it anew, and resume it."""

    id: UUID

    async def aapply(self, *_: object, **__: object) -> UUID:
        return self.id


def serve_all(request: Request, take_over: bool, when_ready: Callable[[str], None]) -> None:
    """Until interrupted. Runs go one at a time, since two would spoil each other's figures."""
    runner = Runner("nighttrain", query_seconds=POLL_S, limit=1, pause_on_shutdown=False)
    deployments, schedules = _register(request, take_over, pool=None)
    for name, deployment in deployments.items():
        runner.add_deployment(_Registered(name=name.split("/")[1], id=deployment))
    when_ready(schedules)
    with contextlib.suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(runner.start())


def deploy_all(request: Request, take_over: bool, pool: str) -> str:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"Prefect has no work pool {pool}. Create it: prefect work-pool create {pool} --type process"
            ) from None
    return _register(request, take_over, pool)[1]


def _register(request: Request, take_over: bool, pool: str | None) -> tuple[dict[str, UUID], str]:
    """Returns the deployments by name, and what runs when. Nothing is changed unless every deployment can be."""
    chosen = [find_preset(name).name for name in request.settings.prefect.deployments or presets()]
    requests = [replace(request, name=name) for name in presets() if name in chosen]
    registrations = [_registration(one, pool) for one in requests]
    if not take_over:
        for registration in registrations:
            registration.refuse_if_taken()
    # First, since a hosted plan limits how many there may be.
    others = [_registration(replace(request, name=name), pool) for name in presets() if name not in chosen]
    deleted = [f"{other.name} is deleted" for other in others if other.delete_if_ours()]
    deployments = {registration.name: registration.apply(pool) for registration in registrations}
    schedules = map(_keep_schedule, deployments.values(), requests)
    return deployments, "; ".join(filter(None, [*schedules, *deleted])) or "none has a schedule"


def _registration(request: Request, pool: str | None) -> Registration:
    check_schedule(request.settings.schedule)
    project, on_workers = request.settings.project, request.settings.prefect if pool else PrefectSettings()
    config, folder = request.settings_file, request.project
    if on_workers.repository:
        config, folder = paths_in_repository(config, folder)
    flow, parameters = flow_of(request.name, config, folder)
    name, description = project.deployed_name(request.name), request.preset.description
    return Registration(name, flow, parameters, description, project.name or request.project.name, on_workers)


def _keep_schedule(deployment: UUID, request: Request) -> str:
    """Makes our schedule say what the settings say. A pause stays, and so do schedules that others added."""
    name, schedule = request.settings.project.deployed_name(request.name), request.settings.schedule
    is_nightly = request.name == NIGHTLY
    cron = schedule.cron if is_nightly or "cron" in schedule.model_fields_set else None
    with get_client(sync_client=True) as client:
        ours = next((one for one in client.read_deployment_schedules(deployment) if one.slug == SCHEDULE_SLUG), None)
        if cron is None:
            if ours:
                client.delete_deployment_schedule(deployment, ours.id)
            return f"{name} has no schedule" if is_nightly else ""
        wanted = CronSchedule(cron=cron, timezone=schedule.timezone)
        if ours is None:
            client.create_deployment_schedules(
                deployment, [DeploymentScheduleCreate(schedule=wanted, slug=SCHEDULE_SLUG)]
            )
        elif ours.schedule != wanted:
            client.update_deployment_schedule(deployment, ours.id, schedule=wanted)
        is_paused = client.read_deployment(deployment).paused or (ours and not ours.active)
    return f"{name} {'is paused, and would run' if is_paused else 'runs'} at {cron} ({schedule.timezone})"
