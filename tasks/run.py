"""The state of one attempt, which its tasks share."""

import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from nighttrain.cluster.jobs_api import JobsApi
from nighttrain.cluster.lifecycle import ensure_cluster
from nighttrain.configs.describe import cluster_facts
from nighttrain.configs.plan import Plan
from nighttrain.errors import InfrastructureError
from nighttrain.home import home
from nighttrain.record import RunRecord, StageResult
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.results.environment import describe_environment
from nighttrain.tasks.artifacts import CheckpointTable
from nighttrain.train.tracking.relay import Trackers


class Run:
    """Not a dataclass, because Prefect would walk through one and copy it for each task."""

    def __init__(self, run_id: str, plan: Plan, project: Path) -> None:
        self.id, self.plan, self.settings = run_id, plan, plan.settings
        self.attempt = Attempt.next_of(run_folder(plan.settings.storage.location, run_id))
        self.log_folder = home() / "logs" / run_id
        self.trackers = Trackers(plan.settings.tracking, run_id, f"{plan.preset.name} {run_id[:8]}", self.log_folder)
        self.checkpoint_table = CheckpointTable(plan.preset.name)
        self.record = RunRecord(
            run_id=run_id,
            name=plan.preset.name,
            status="crashed",  # until it ends properly
            emulated=plan.layout.emulated,
            attempt=self.attempt.number,
            started_at=datetime.now(UTC),
            settings=plan.settings.model_dump(mode="json"),
            environment=describe_environment(project),
            cluster=cluster_facts(plan),
            data=plan.catalog.describe() if plan.catalog else {},
            stages=[StageResult(name=name, status="skipped", summary="not reached") for name in plan.preset.stages],
        )
        self.tries: Counter[str] = Counter()
        self.inputs: dict[str, str] = {}
        """For each stage that has started, the digest by which a later attempt knows whether to run it again."""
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
        plan, storage = self.plan, self.settings.storage.location
        return ensure_cluster(
            self.id,
            self.settings.cluster.provider,
            plan.layout,
            storage,
            timeout_s=min(seconds, self.settings.deadlines.provision_s),
            lifetime_s=plan.lifetime_s,
        )
