"""What the tasks of one run share. These are no dataclasses, which Prefect would walk through for each task."""

import json
import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from packaging.requirements import Requirement
from prefect import State, get_run_logger
from prefect.blocks.system import Secret
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from pydantic_core import to_jsonable_python

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import FlowRun, Lease
from nighttrain.cluster.provision import ensure_cluster
from nighttrain.cluster.scripts.environment import JobEnvironment
from nighttrain.common.home import home
from nighttrain.common.run_ids import short_id
from nighttrain.common.text import printable
from nighttrain.configs.describe import cluster_facts
from nighttrain.configs.loader import Request
from nighttrain.configs.model import CLOSING_STEPS
from nighttrain.configs.plan import Plan
from nighttrain.configs.stage_list import all_stages
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.record import Failure, RunRecord, StageResult
from nighttrain.results.attempts import Attempt, run_folder
from nighttrain.storage import retry
from nighttrain.tasks.artifacts import CheckpointTable
from nighttrain.tasks.environment import describe_environment
from nighttrain.tasks.links import flow_run_url
from nighttrain.tasks.listener import Listener
from nighttrain.tasks.progress_log import ProgressLog
from nighttrain.train.tracking.relay import Trackers

CLOSING_DEADLINE_S = 300


class RunContext:
    """One attempt of a run, from its check to its record."""

    # These are set once the check has passed.
    plan: Plan
    attempt: Attempt
    trackers: Trackers

    def __init__(self, run_id: str, request: Request, listener: Listener | None) -> None:
        self.request, self.settings, self.listener = request, request.settings, listener
        self.storage, self.results = self.settings.storage.location, request.results
        stages = list(all_stages(request.preset, self.settings))
        self.record = RunRecord(
            run_id=run_id,
            name=request.preset.name,
            status="crashed",  # until it ends properly
            emulated=False,
            command=request.command(),
            started_at=datetime.now(UTC),
            settings=self.settings.shown(),
            environment={"scheduled_for": due.isoformat()} if (due := scheduled_time()) else {},
            links={"Prefect run": url} if (url := flow_run_url(str(flow_run.get_id()))) else {},
        )
        self._expect([name for name in stages if name in request.only] or stages)
        keys = ("name", "project", "config", "overrides", "own_stages", "results_folder")
        asked = {key: getattr(request, key) for key in keys}
        held = FlowRun(id=str(flow_run.get_id()), count=flow_run.get_run_count(), request=to_jsonable_python(asked))
        self.lease = Lease(run_id=run_id, storage=self.storage).update(flow_run=held)
        # A flow of the user's may call any stage, and tasks of its own.
        self.least_lifetime_s = 0 if request.own_stages is None else self.settings.deadlines.own_flow_s
        self.job_prefix = ""
        """Keeps its jobs apart from those of other runs on its cluster."""
        self.has_begun = False
        self.is_closing = False
        self.follows_a_failure = False
        self.api: JobsApi | None = None
        self.queued_s = 0.0
        self.last_step: State[Any] | None = None
        self.checkpoint_table = CheckpointTable(self.record)
        self.progress_log = ProgressLog()
        self.links: list[str] = []
        self.report_url: str | None = None
        self.troubles: list[str] = []
        """Warnings that someone has to hear of, although the run may pass."""
        self.tries: Counter[str] = Counter()
        self.failed_tries: defaultdict[str, list[str]] = defaultdict(list)
        self.jobs: dict[str, tuple[str, dict[str, Any]]] = {}
        """For each stage that has started, its function and arguments."""
        self.environments: dict[str, JobEnvironment] = {}
        """Of the user's jobs."""
        self.ended_stages: set[str] = set()
        self.stage_lock = threading.Lock()
        """Stages that a flow submits together still take turns, so that none disturbs another's figures."""
        self._first_tried: dict[str, float] = {}

    @property
    def id(self) -> str:
        return self.record.run_id

    def begin(self, plan: Plan) -> None:
        """Opens the attempt in storage."""
        record = self.record
        record.run_id = plan.rerun or record.run_id
        self.attempt = Attempt.next_of(run_folder(self.results, self.id))
        self.log_folder = home() / "logs" / self.id
        self.trackers = Trackers(self.settings.tracking, self.id, f"{record.name} {short_id(self.id)}", self.log_folder)
        record.warnings += filter(None, [plan.storage_note])
        if plan.scheduled_for:
            record.environment.setdefault("scheduled_for", plan.scheduled_for)
        record.attempt, record.cluster = self.attempt.number, cluster_facts(plan)
        self._expect(plan.stages)
        self.adopt(plan)
        retry(lambda: self.attempt.write_start(record))
        self.lease = self.lease.update(run_id=self.id, attempt=self.attempt.number)
        self.has_begun = True

    def adopt(self, plan: Plan) -> None:
        self.plan, self.settings, record = plan, plan.settings, self.record
        record.settings = plan.settings.shown()
        record.emulated = plan.layout.emulated or plan.settings.ingest.node_rows_per_s is not None
        packages = [Requirement(package).name for package in plan.settings.code.packages]
        folder = self.request.code_path(self.request.project)
        record.environment = describe_environment(folder, plan.project, packages) | record.environment
        record.environment["packages"] |= plan.cluster.installed
        for name in plan.settings.jobs.keys() & plan.stages:
            self.environments[name] = JobEnvironment.resolve(name, plan.settings.jobs[name], _load_secret)
        if plan.catalog:
            record.data = plan.catalog.describe()
            if not plan.catalog.pending:
                plan.catalog.save(self.attempt.folder / "data")
        if plan.corpus:
            record.data = record.data | {"text": plan.corpus.describe()}
            plan.corpus.save(self.attempt.folder / "data")

    def connect(self, step: str) -> JobsApi:
        """The run's cluster; a new one if it has been lost."""
        if self.is_closing:
            raise InputError(f"run {self.id} has ended. Call {step} inside its `with open_run(…)` block.")
        if (seconds := self.seconds_left(step)) <= 0:
            raise InfrastructureError(f"no time is left before the deadline of {step}")
        self.api = self.find_cluster(seconds)
        return self.api

    def find_cluster(self, seconds: float) -> JobsApi:
        timeout_s, queue_s = min(seconds, self.settings.deadlines.provision_s), self.plan.cluster.queue_s
        # A later try may queue only for what is left of the step's deadline, and its cluster expires that much sooner.
        cluster = replace(self.plan.cluster, queue_s=min(queue_s, seconds - timeout_s), on_queued=self._count_queued)
        lifetime_s = max(self.plan.lifetime_s - queue_s, self.least_lifetime_s) + cluster.queue_s
        api = ensure_cluster(self.id, cluster, self.storage, timeout_s=timeout_s, lifetime_s=lifetime_s)
        api.pip_packages = self.api.pip_packages if self.api else []
        return api

    def _count_queued(self, seconds: float) -> None:
        self.queued_s += seconds

    def seconds_in(self, step: str) -> float:
        """Since the step's first try began, which is now if it has not."""
        return time.monotonic() - self._first_tried.setdefault(step, time.monotonic())

    def seconds_left(self, step: str) -> float:
        stages = [stage.name for stage in self.record.stages]
        deadline_s = CLOSING_DEADLINE_S if step in CLOSING_STEPS else self.settings.deadline_of(step, stages)
        if step == "provision":  # time in a queue does not count, and is known once the cluster is up
            deadline_s += self.queued_s if self.api else self.plan.cluster.queue_s
        return deadline_s - self.seconds_in(step)

    def set_result(self, result: StageResult) -> None:
        results = {stage.name: stage for stage in self.record.stages} | {result.name: result}
        self.record.stages = list(results.values())

    def fail(self, step: str, failure: Failure) -> None:
        """For a failure outside the stages."""
        earlier = f"{self.record.failure.message}; " if self.record.failure else ""
        self.record.failure = failure.model_copy(update={"message": f"{earlier}{step}: {failure.message}"})

    def say(self, text: str) -> None:
        get_run_logger().info("%s", printable(text))
        if self.listener:
            self.listener.say(text)

    def show_progress(self, step: str, fraction: float | None, text: str) -> None:
        self.progress_log.note(step, fraction, text)
        if self.listener:
            self.listener.progress(step, fraction, text)

    def _expect(self, stages: list[str]) -> None:
        if self.request.own_stages is None:  # a flow of the user's has the stages that it calls
            self.record.stages = [StageResult(name=name, status="skipped", summary="not reached") for name in stages]


class Cluster:
    """A run's Ray cluster. A retry may replace it, and this then stands for the new one."""

    def __init__(self, run: RunContext) -> None:
        self.run = run

    @property
    def address(self) -> str:
        """Of Ray's Jobs API."""
        assert self.run.api is not None
        return self.run.api.address

    @property
    def headers(self) -> dict[str, str]:
        """What a request to that address needs, such as the cluster's token."""
        assert self.run.api is not None
        return dict(self.run.api.headers)


def _load_secret(block: str) -> str:
    try:
        value: Any = Secret.load(block).get()  # type: ignore[union-attr]
    except ValueError:
        raise InputError(f"the Prefect server has no Secret block called {block}. Create it under Blocks.") from None
    return value if isinstance(value, str) else json.dumps(value)


def scheduled_time() -> datetime | None:
    """When a schedule wanted this flow run. None for one that someone started."""
    context = FlowRunContext.get()
    current = context.flow_run if context else None
    return current.expected_start_time if current and current.auto_scheduled else None
