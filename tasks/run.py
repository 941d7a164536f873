"""The state of one attempt, which its tasks share."""

import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from packaging.requirements import Requirement

from nighttrain.cluster.jobs_api import JobsApi
from nighttrain.cluster.lifecycle import ensure_cluster
from nighttrain.configs.describe import cluster_facts
from nighttrain.configs.loader import Request
from nighttrain.configs.model import RunSettings
from nighttrain.configs.plan import Plan
from nighttrain.configs.preset import find_preset
from nighttrain.errors import InfrastructureError
from nighttrain.home import home
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.attempts import NOT_REACHED, Attempt, run_folder
from nighttrain.results.environment import describe_environment
from nighttrain.run_ids import short_id
from nighttrain.tasks.admission import scheduled_time
from nighttrain.tasks.artifacts import CheckpointTable
from nighttrain.train.tracking.relay import Trackers


class Run:
    """Not a dataclass, because Prefect would walk through one and copy it for each task."""

    def __init__(self, run_id: str, plan: Plan, request: Request) -> None:
        self.id, self.plan, self.settings, self.request = run_id, plan, plan.settings, request
        self.storage = plan.settings.storage.location
        self.attempt = Attempt.next_of(run_folder(self.storage, run_id))
        self.log_folder = home() / "logs" / run_id
        self.trackers = Trackers(
            plan.settings.tracking, run_id, f"{plan.preset.name} {short_id(run_id)}", self.log_folder
        )
        self.checkpoint_table = CheckpointTable(plan.preset.name)
        packages = [Requirement(package).name for package in plan.settings.code.packages]
        self.record = blank_record(run_id, request, plan.settings, plan.stages).model_copy(
            update={
                "attempt": self.attempt.number,
                "emulated": plan.layout.emulated or plan.settings.ingest.node_rows_per_s is not None,
                "environment": describe_environment(request.project, plan.project, packages) | _scheduled_for(plan),
                "cluster": cluster_facts(plan),
                "data": plan.catalog.describe() if plan.catalog else {},
            }
        )
        self.troubles: list[str] = []
        """Warnings that someone has to hear of, although the run may pass."""
        self.tries: Counter[str] = Counter()
        self.inputs: dict[str, str] = {}
        """For each stage that has started, the digest by which a later attempt knows whether to run it again."""
        self.jobs: dict[str, tuple[str, dict[str, Any]]] = {}
        """And its function and arguments."""
        self._first_tried: dict[str, float] = {}

    def seconds_in(self, step: str) -> float:
        """Since the step's first try began, which is now if it has not."""
        return time.monotonic() - self._first_tried.setdefault(step, time.monotonic())

    def seconds_left(self, step: str) -> float:
        return self.settings.deadlines.of(step) - self.seconds_in(step)

    def set_result(self, result: StageResult) -> None:
        self.record.stages = [result if stage.name == result.name else stage for stage in self.record.stages]

    def cluster(self, step: str) -> JobsApi:
        """The run's cluster; a new one if it has been lost."""
        if (seconds := self.seconds_left(step)) <= 0:
            raise InfrastructureError(f"no time is left of deadlines.{step}_s")
        timeout_s = min(seconds, self.settings.deadlines.provision_s)
        return ensure_cluster(
            self.id, self.plan.cluster, self.storage, timeout_s=timeout_s, lifetime_s=self.plan.lifetime_s
        )


def blank_record(run_id: str, request: Request, settings: RunSettings, stages: list[str]) -> RunRecord:
    return RunRecord(
        run_id=run_id,
        name=find_preset(request.name).name,
        status="crashed",  # until it ends properly
        emulated=False,
        command=request.command(),
        started_at=datetime.now(UTC),
        settings=settings.shown(),
        environment=_scheduled_for(),
        stages=[StageResult(name=name, status="skipped", summary=NOT_REACHED) for name in stages],
    )


def _scheduled_for(plan: Plan | None = None) -> dict[str, str]:
    moment = due.isoformat() if (due := scheduled_time()) else plan and plan.scheduled_for
    return {"scheduled_for": moment} if moment else {}
