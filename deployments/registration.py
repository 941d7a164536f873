"""Registers a deployment. Registering it again changes only what is ours, so that what people set in the UI stays."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from nighttrain.configs.loader import SETTINGS_FILE
from nighttrain.configs.model import PrefectSettings
from nighttrain.deployments.from_git import pull_steps
from nighttrain.errors import InputError

PROJECT_TAG = "project:"
LAST_REGISTERED = "x-registered"
"""An annotation in the parameters' schema, which the UI cannot edit. What differs from it was set by a person."""


@dataclass(frozen=True)
class Registration:
    name: str
    flow: Flow[..., Any]
    parameters: dict[str, Any]
    description: str
    project: str
    on_workers: PrefectSettings

    def refuse_if_taken(self) -> None:
        if (existing := self._existing()) and (owner := _owner(_last_registered(existing))) != _owner(self._ours):
            raise InputError(
                f"{self.name} on this Prefect server belongs to {owner}. To share the server, set a project.name of "
                f"your own in {SETTINGS_FILE}. If this project has moved from there, add --take-over."
            )

    def delete_if_ours(self) -> bool:
        if (existing := self._existing()) is None or _owner(_last_registered(existing)) != _owner(self._ours):
            return False
        with get_client(sync_client=True) as client:
            client.delete_deployment(existing.id)
        return True

    @property
    def _ours(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "description": self.description,
            "repository": self.on_workers.repository,
            "job_variables": sorted(self.on_workers.job_variables),
        }

    def apply(self, pool: str | None) -> UUID:
        """Prefect's own `apply` is only for a new deployment, since it resets every field that it is not given."""
        fresh = RunnerDeployment.from_flow(
            self.flow,
            self.name.split("/")[1],
            description=self.description,
            parameters=self.parameters,
            entrypoint_type=EntrypointType.MODULE_PATH,  # so that it runs from an installed package, in any folder
        )
        if self._existing() is None:
            fresh.apply(work_pool_name=pool)
        existing = cast(DeploymentResponse, self._existing())
        last = _last_registered(existing)

        schema = self.flow.parameters.model_dump(exclude_unset=True)
        schema["properties"]["project"][LAST_REGISTERED] = self._ours
        theirs = {key: value for key, value in existing.parameters.items() if key in schema["properties"]}
        changed = {key: value for key, value in self.parameters.items() if last["parameters"].get(key) != value}
        tags = {tag for tag in existing.tags if not tag.startswith(PROJECT_TAG)}
        update = DeploymentUpdate(
            entrypoint=fresh.entrypoint,
            version=fresh.version,
            parameter_openapi_schema=schema,
            parameters=self.parameters | theirs | changed,
            tags=sorted(tags | {"nighttrain", f"{PROJECT_TAG}{self.project}"}),
        )
        if existing.description == last["description"]:
            update.description = self.description
        if pool and pool != existing.work_pool_name:  # the old pool's queue does not exist in this one
            update.work_pool_name, update.work_queue_name = pool, None
        if queue := self.on_workers.work_queue:
            update.work_pool_name, update.work_queue_name = pool, queue
        if self.on_workers.repository or last.get("repository"):
            update.pull_steps = pull_steps(self.on_workers) if self.on_workers.repository else []
        set_in_ui = {
            key: one for key, one in existing.job_variables.items() if key not in last.get("job_variables", [])
        }
        update.job_variables = set_in_ui | self.on_workers.job_variables
        with get_client(sync_client=True) as client:
            client.update_deployment(existing.id, update)
        return existing.id

    def _existing(self) -> DeploymentResponse | None:
        with get_client(sync_client=True) as client, contextlib.suppress(ObjectNotFound):
            return client.read_deployment_by_name(self.name)
        return None


def _last_registered(deployment: DeploymentResponse) -> dict[str, Any]:
    """`prefect deploy` leaves no annotation, so all that such a deployment has counts as registered."""
    project = (deployment.parameter_openapi_schema or {}).get("properties", {}).get("project", {})
    return project.get(LAST_REGISTERED) or {"parameters": deployment.parameters, "description": deployment.description}


def _owner(registered: Mapping[str, Any]) -> str:
    """A project is a folder, here or in a repository, and a settings file."""
    parameters = registered["parameters"]
    if not (project := parameters.get("project")):
        return "a flow that nighttrain did not register"
    usual = Path(project, SETTINGS_FILE)
    file = Path(project, parameters.get("config") or SETTINGS_FILE)
    place = " of ".join(filter(None, [project, registered.get("repository")]))
    return f"the project in {place}" if file == usual else f"the project in {place}, with the settings {file}"
