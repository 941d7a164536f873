"""Every preset as a deployment: `ingest/fixed` is the deployment `fixed` of the flow `ingest`."""

import asyncio
import contextlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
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

from nighttrain.configs.loader import SETTINGS_FILE, Request
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import NIGHTLY, presets
from nighttrain.deployments.prefect_file import SCHEDULE_SLUG
from nighttrain.deployments.schedule import check_schedule
from nighttrain.errors import InputError

POLL_S = 3
PROJECT_TAG = "project:"


def flow_of(name: str, config: Path | None, project: Path) -> tuple[Flow[..., Any], dict[str, Any]]:
    """A deployment's flow, and the parameters that make it that deployment."""
    flow_name, preset = name.split("/")
    flow: Flow[..., Any] = pkgutil.resolve_name(f"nighttrain.flows.{flow_name}:{flow_name}")
    parameters = {"config": str(config) if config else None, "project": str(project)}
    return flow, parameters | ({"preset": preset} if "preset" in flow.parameters.properties else {})


def deployed_name(name: str, settings: RunSettings) -> str:
    return name.replace("/", f"/{settings.project.name}-") if settings.project.name else name


def serve_all(request: Request, take_over: bool, when_ready: Callable[[str], None]) -> None:
    """Until interrupted. Runs go one at a time, since two would spoil each other's figures."""
    runner = Runner("nighttrain", query_seconds=POLL_S, limit=1, pause_on_shutdown=False)
    when_ready(_register(request, take_over, runner.add_deployment))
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
    return _register(request, take_over, lambda deployment: deployment.apply(work_pool_name=pool))


def _register(request: Request, take_over: bool, apply: Callable[[RunnerDeployment], object]) -> str:
    """Returns what runs when, in words. Nothing is changed unless every deployment can be."""
    requests = [replace(request, name=name) for name in presets()]
    deployments = [_deployment(one, take_over) for one in requests]
    schedules = [
        _keep_schedule(cast(UUID, apply(deployment)), one)
        for one, deployment in zip(requests, deployments, strict=True)
    ]
    return "; ".join(filter(None, schedules))


def _deployment(request: Request, take_over: bool) -> RunnerDeployment:
    check_schedule(request.settings.schedule)
    flow, parameters = flow_of(request.name, request.settings_file, request.project)
    name = deployed_name(request.name, request.settings)
    tags = {"nighttrain", f"{PROJECT_TAG}{request.settings.project.name or request.project.name}"}
    with get_client(sync_client=True) as client, contextlib.suppress(ObjectNotFound):
        existing = client.read_deployment_by_name(name)
        if _owner(existing.parameters) != _owner(parameters) and not take_over:
            raise InputError(
                f"{name} on this Prefect server belongs to {_owner(existing.parameters)}. To share the server, set a "
                f"project.name of your own in {SETTINGS_FILE}. If that is this project's old place, add --take-over."
            )
        tags |= {tag for tag in existing.tags if not tag.startswith(PROJECT_TAG)}
    deployment = RunnerDeployment.from_flow(
        flow,
        name.split("/")[1],
        description=request.preset.description,
        parameters=parameters,
        tags=sorted(tags),
        entrypoint_type=EntrypointType.MODULE_PATH,  # so that it runs from an installed package, in any folder
    )
    # An update sends the fields that are set. These are people's to change in the UI, and must survive it.
    deployment.model_fields_set.difference_update({"schedules", "paused"})
    return deployment


def _owner(parameters: Mapping[str, Any]) -> str:
    """A project is a folder and a settings file."""
    if not (project := parameters.get("project")):
        return "a flow that nighttrain did not register"
    usual = Path(project, SETTINGS_FILE)
    file = Path(project, parameters.get("config") or usual)
    return f"the project in {project}" if file == usual else f"the project in {project}, with the settings {file}"


def _keep_schedule(deployment: UUID, request: Request) -> str:
    """Makes our schedule say what the settings say. A pause stays, and so do schedules that others added."""
    name, schedule = deployed_name(request.name, request.settings), request.settings.schedule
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
