"""Runs stages on a local cluster without Prefect, through the same jobs as a flow. Benchmarks and tests share it."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from nighttrain.cluster.jobs.shipping import Extras
from nighttrain.cluster.jobs.submit import run_job
from nighttrain.cluster.provision import ensure_cluster
from nighttrain.cluster.scripts.environment import JobEnvironment
from nighttrain.cluster.scripts.shipping import extras
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.cluster.teardown import tear_down
from nighttrain.common.home import home
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan, with_indexed_shards
from nighttrain.configs.stage_list import own_stages
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.results.attempts import run_folder
from nighttrain.stages import STAGES

LIFETIME_S = 7200
STAGE_TIMEOUT_S = 1800


class Cluster:
    def __init__(self, deployment: str, overrides: dict[str, Any]) -> None:
        self.id, self._deployment, self._overrides = uuid.uuid4().hex, deployment, overrides
        self.plan = make_plan(self._request({}, Path.cwd()))
        storage = self.plan.settings.storage.location
        self.api = ensure_cluster(self.id, self.plan.cluster, storage, timeout_s=180, lifetime_s=LIFETIME_S)

    def new_run(self, overrides: dict[str, Any] | None = None, project: Path | None = None) -> "Run":
        """The overrides must leave the cluster's shape as it is."""
        return Run(self, self._request(overrides or {}, project or Path.cwd()))

    def _request(self, overrides: dict[str, Any], project: Path) -> Request:
        return Request(self._deployment, project, overrides=self._overrides | overrides)


@contextlib.contextmanager
def local_cluster(deployment: str, overrides: dict[str, Any] | None = None) -> Iterator[Cluster]:
    cluster = Cluster(deployment, overrides or {})
    try:
        yield cluster
    finally:
        tear_down(cluster.id, cluster.plan.settings.storage.location)


class Run:
    def __init__(self, cluster: Cluster, request: Request) -> None:
        self.cluster, self.plan, self.id = cluster, make_plan(request), uuid.uuid4().hex[:8]
        self.settings = self.plan.settings
        self.folder = run_folder(self.settings.storage.location, self.id)
        self.progress: list[Progress] = []
        self.on_progress: Callable[[Progress], None] = lambda progress: None
        self._jobs, self._tried, self._began_at = itertools.count(1), set(), time.time()
        if self.plan.indexing:
            function, arguments = self.plan.indexing
            if failure := self.stage("index", function, **arguments).failure:
                raise RuntimeError(failure.message)
            self.plan = with_indexed_shards(self.plan, request)
            self.settings = self.plan.settings
        if self.plan.catalog:
            self.plan.catalog.save(self.context("").data_folder)
        if self.plan.corpus:
            self.plan.corpus.save(self.context("").data_folder)

    def context(self, job_id: str) -> StageContext:
        layout, digests = self.plan.layout, self.plan.code_digests
        return StageContext(run_folder=self.folder, attempt=1, job_id=job_id, layout=layout, code_digests=digests)

    def run(self, key: str, *earlier: StageResult) -> StageResult:
        """One of STAGES, given the results of the stages that it needs."""
        stage = STAGES[key]
        return self.stage(stage.name, stage.function, **stage.arguments(self.settings, *earlier))

    def ingest(self) -> StageResult:
        return self.run("ingest")

    def train(self) -> StageResult:
        return self.run("train")

    def validate(self, trained: StageResult) -> StageResult:
        return self.run("validate", trained)

    def job(self, name: str) -> StageResult:
        stage = own_stages(self.settings)[name]
        environment = JobEnvironment.resolve(name, self.settings.jobs[name], load_secret=str)
        return self.stage(name, stage.function, extras(environment), **stage.arguments(self.settings))

    def stage(self, name: str, function: str, extras: Extras | None = None, /, **arguments: Any) -> StageResult:
        context, api = self.context(f"{name}-{self.id}-{next(self._jobs)}"), self.cluster.api
        if name in self._tried:
            context.began_at, context.is_retry = self._began_at, True
        self._tried.add(name)
        self.log_file = home() / "logs" / f"{context.job_id}.log"
        return run_job(
            api,
            JobSpec(
                stage=name,
                function=function,
                context=context,
                arguments=to_jsonable_python(arguments),
                timeout_s=STAGE_TIMEOUT_S,
            ),
            log_file=self.log_file,
            stall_s=self.settings.deadlines.stall_s,
            on_progress=self._note,
            project=self.plan.project,
            extras=extras,
        )

    def _note(self, progress: Progress) -> None:
        self.progress.append(progress)
        self.on_progress(progress)
