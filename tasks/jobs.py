"""Runs the current task's stage as a Ray job, or takes its result from an earlier attempt."""

import contextlib
import hashlib
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect.runtime import flow_run, task_run
from pydantic_core import to_json, to_jsonable_python

from nighttrain.cluster.lifecycle import why_nodes_are_missing
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.cluster.submit import run_job
from nighttrain.errors import InfrastructureError
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.tasks.artifacts import ProgressBar, publish_stage
from nighttrain.tasks.listener import say, show_progress
from nighttrain.tasks.run import Run
from nighttrain.tasks.steps import StageFailed


def run_as_job(run: Run, function: str, /, not_its_own: Collection[str] = (), **arguments: Any) -> None:
    """A change to the arguments named in `not_its_own` does not make a passed stage run again."""
    stage = str(task_run.get_task_name())
    own = {name: value for name, value in arguments.items() if name not in not_its_own}
    inputs = [function, own, run.plan.layout, run.record.data.get("fingerprint")]
    run.inputs[stage] = hashlib.sha256(to_json(inputs)).hexdigest()
    run.jobs[stage] = (function, to_jsonable_python(arguments))
    is_wanted_again = stage in run.request.only and run.request.rerun and flow_run.get_run_count() <= 1
    if not is_wanted_again and (earlier := run.attempt.passed_earlier(stage, run.inputs[stage])):
        run.set_result(earlier)
        return
    if (only := run.request.only) and stage not in only and not (stage == "validate" and "train" in only):
        last = run.attempt.last_result(stage)
        stale = StageResult(name=stage, status="skipped", summary="it has not passed with these settings")
        run.set_result(last if last and last.failure else stale)
        return
    before, now = run.record.stage(stage), datetime.now(UTC)
    if before.failure:
        say(f"Try {run.tries[stage]} of {stage} failed, and another follows: {before.failure.message}")
    result = submit(run, stage, step=stage)
    result.started_at, result.seconds = before.started_at or now, run.seconds_in(stage)
    if before.failure:
        # A stage that needed several tries is green, but not silently so.
        earlier_tries = [note for note in before.notes if note.startswith("Try ")]
        result.notes += [*earlier_tries, f"Try {run.tries[stage] - 1} failed: {before.failure.message}"]
    run.set_result(result)
    publish_stage(run.record.name, result)
    if result.failure:
        raise StageFailed(result.failure)


def submit(run: Run, stage: str, step: str) -> StageResult:
    """Runs the stage's job once more, by the deadline of `step`."""
    function, arguments = run.jobs[stage]
    run.tries[stage] += 1
    job_id = f"{stage}-{run.attempt.number}-{run.tries[stage]}"
    context = StageContext(
        run_folder=run.attempt.run_folder,
        attempt=run.attempt.number,
        job_id=job_id,
        layout=run.plan.layout,
        code_digests=run.plan.code_digests,
    )
    bar, log_file = ProgressBar(stage), run.log_folder / f"{job_id}.log"

    def on_progress(progress: Progress) -> None:
        if progress.text:
            show_progress(step, progress.fraction, progress.text)
        bar.show(progress.fraction)
        run.checkpoint_table.show(progress)
        run.trackers.log(progress)

    show_progress(step, None, "starting" if run.tries[stage] == 1 else f"starting try {run.tries[stage]}")
    api = run.cluster(step)
    spec = JobSpec(
        stage=stage, function=function, context=context, arguments=arguments, timeout_s=run.seconds_left(step)
    )
    try:
        stall_s = run.settings.deadlines.stall_s
        result = run_job(
            api, spec, log_file=log_file, stall_s=stall_s, on_progress=on_progress, project=run.plan.project
        )
    finally:
        log = _store_log(run, log_file)
    result.log = log
    if not result.failure:
        bar.show(1)
    elif result.failure.kind == "infrastructure" and (refusal := why_nodes_are_missing(run.id)):
        result.failure.message += f". {refusal}"
    return result


def _store_log(run: Run, file: Path) -> str:
    """Returns where it is: in storage, or else only on this machine."""
    stored = run.attempt.folder / "logs" / file.name
    with contextlib.suppress(InfrastructureError, FileNotFoundError):
        stored.write_bytes(file.read_bytes())
        return stored.uri
    return str(file) if file.exists() else ""
