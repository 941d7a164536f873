"""The runs of a comparison. A trial is an ordinary run of one side, on a cluster that outlives it."""

import contextlib
import time
from datetime import UTC, datetime
from typing import Any

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.jobs.inspection import inspect_nodes
from nighttrain.common.run_ids import short_id
from nighttrain.configs.preset import COMPARISON
from nighttrain.configs.sides import Side
from nighttrain.errors import InfrastructureError
from nighttrain.record import Failure
from nighttrain.storage import retry
from nighttrain.tasks.context import RunContext
from nighttrain.tasks.steps import step_task, vital_step
from nighttrain.train.checkpoints.uploads import abort_uploads


def in_environment_of(side: Side, host: RunContext, timeout_s: float) -> JobsApi:
    """The host's cluster, whose jobs and workers then have the side's packages."""
    api, ours, theirs = host.find_cluster(timeout_s), side.plan.cluster, host.plan.cluster
    if ours.python != theirs.python:
        api.python = api.worker_python = ours.python
    elif ours.packages != theirs.packages:
        api.pip_packages = ours.packages
    return api


@step_task("inspect")
def inspect_side(host: RunContext, side: Side) -> dict[str, Any]:
    """Installs a side's packages on the nodes, and asks the workers there which versions they import."""
    with vital_step(host, f"provision {side.name}"):
        timeout_s = host.settings.deadlines.provision_s
        return inspect_nodes(in_environment_of(side, host, timeout_s), side.plan.cluster, timeout_s)


class Trial(RunContext):
    def __init__(self, comparison: str, side: Side, pair: int, host: RunContext, ends_at: float) -> None:
        self.name = f"{side.name}{pair}"
        super().__init__(f"{short_id(comparison)}-{self.name}", side.request, host.listener)
        self.side, self.host, self.ends_at = side, host, ends_at
        self.title = f"{side.name.upper()}, " + (f"pair {pair}" if pair else "warm-up")
        self.job_prefix = f"{self.name}-"
        self.record.name = COMPARISON  # so that its tables in the Prefect UI are not versions of the nightly's

    def start(self) -> None:
        self.begin(self.side.plan)
        self.log_folder = self.host.log_folder

    def connect(self, step: str) -> JobsApi:
        if (seconds := self.seconds_left(step)) <= 0:
            raise InfrastructureError(f"no time is left before the deadline of {step}")
        self.api = in_environment_of(self.side, self.host, seconds)
        return self.api

    def seconds_left(self, step: str) -> float:
        return min(super().seconds_left(step), self.ends_at - time.monotonic())

    def say(self, text: str) -> None:
        super().say(f"{self.title}: {text}")

    def show_progress(self, step: str, fraction: float | None, text: str) -> None:
        super().show_progress(step, fraction, f"{self.title}: {text}")

    @property
    def failure(self) -> Failure | None:
        failed = next((stage for stage in self.record.stages if stage.failure), None)
        if failed is None or failed.failure is None:
            return None
        return failed.failure.model_copy(update={"message": f"{failed.name}: {failed.failure.message}"})

    def finish(self) -> None:
        if self.has_begun:
            self.side.plan = self.plan  # it may have indexed the data
            machine, here = self.side.facts.machine, self.record.environment
            here |= machine | {"packages": here["packages"] | machine["packages"]}
        close(self, has_passed=all(stage.status == "completed" for stage in self.record.stages))


def close(run: RunContext, has_passed: bool) -> None:
    """Keeps its record and logs. Dozens of trainings' checkpoints would fill the storage."""
    record = run.record
    record.status = "completed" if has_passed else "failed"
    record.seconds = (datetime.now(UTC) - record.started_at).total_seconds()
    with contextlib.suppress(InfrastructureError):  # the comparison's result has the figures too
        if run.has_begun:
            retry(lambda: run.attempt.write_end(record))
            if not has_passed:
                abort_uploads(run.attempt.run_folder)
            for folder in (run.attempt.run_folder / "checkpoints", run.attempt.folder / "data"):
                folder.delete_folder()
    run.lease.release_flow_run()
