"""Runs the current task's stage as a Ray job, or takes its result from an earlier attempt."""

import contextlib
import hashlib
from collections.abc import Collection
from typing import Any

from prefect.runtime import task_run
from pydantic_core import to_json, to_jsonable_python

from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.cluster.submit import run_job
from nighttrain.errors import InfrastructureError
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.tasks.artifacts import ProgressBar, publish_stage
from nighttrain.tasks.listener import say, show_progress
from nighttrain.tasks.run import Run
from nighttrain.tasks.steps import StageFailed


def run_as_job(run: Run, function: str, not_its_own: Collection[str] = (), **arguments: Any) -> None:
    """A change to the arguments named in `not_its_own` does not make a passed stage run again."""
    stage = str(task_run.get_task_name())
    own = {name: value for name, value in arguments.items() if name not in not_its_own}
    inputs = [function, own, run.plan.layout, run.record.data.get("fingerprint")]
    run.inputs[stage] = hashlib.sha256(to_json(inputs)).hexdigest()
    if earlier := run.attempt.passed_earlier(stage, run.inputs[stage]):
        say(f"{stage} passed in an earlier attempt, and is not run again.")
        run.set_result(earlier)
        return

    before = run.record.stage(stage)
    result = _submit(run, stage, function, to_jsonable_python(arguments))
    result.seconds = run.seconds_in(stage)
    if before.failure:
        # A stage that needed several tries is green, but not silently so.
        earlier_tries = [note for note in before.notes if note.startswith("Try ")]
        result.notes += [*earlier_tries, f"Try {run.tries[stage] - 1} failed: {before.failure.message}"]
    run.set_result(result)
    publish_stage(run.record.name, result)
    if result.failure:
        raise StageFailed(result.failure)


def _submit(run: Run, stage: str, function: str, arguments: dict[str, Any]) -> StageResult:
    run.tries[stage] += 1
    job_id = f"{stage}-{run.attempt.number}-{run.tries[stage]}"
    context = StageContext(
        run_folder=run.attempt.run_folder, attempt=run.attempt.number, job_id=job_id, layout=run.plan.layout
    )
    bar, log_file = ProgressBar(stage), run.log_folder / f"{job_id}.log"

    def on_progress(progress: Progress) -> None:
        if progress.text:
            show_progress(stage, progress.fraction, progress.text)
        bar.show(progress.fraction)
        run.checkpoint_table.show(progress)
        run.trackers.log(progress)

    show_progress(stage, None, "starting" if run.tries[stage] == 1 else f"starting try {run.tries[stage]}")
    api, project = run.cluster(stage), run.plan.project
    try:
        result = run_job(
            api,
            JobSpec(stage=stage, function=function, context=context, arguments=arguments),
            log_file=log_file,
            timeout_s=run.seconds_left(stage),
            stall_s=run.settings.deadlines.stall_s,
            on_progress=on_progress,
            runtime_env={"working_dir": api.upload(project.archive())} if project else None,
        )
    finally:
        with contextlib.suppress(InfrastructureError, FileNotFoundError):  # the local copy remains
            (run.attempt.folder / "logs" / log_file.name).write_bytes(log_file.read_bytes())
    if result.failure:
        result.notes.append(f"Log: {log_file}")
    else:
        bar.show(1)
    return result
