"""Runs a stage's Ray job, and passes its progress on."""

import contextlib
from pathlib import Path

from nighttrain.cluster.jobs.submit import run_job
from nighttrain.cluster.provision import why_nodes_are_missing
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.errors import InfrastructureError
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.tasks.artifacts import ProgressBar
from nighttrain.tasks.context import RunContext


def submit(run: RunContext, stage: str, step: str) -> StageResult:
    """Runs the stage's job once more, by the deadline of `step`."""
    function, arguments = run.jobs[stage]
    job_id = f"{stage}-{run.attempt.number}-{run.tries[stage]}"
    context = StageContext(
        run_folder=run.attempt.run_folder,
        attempt=run.attempt.number,
        job_id=job_id,
        layout=run.plan.layout,
        code_digests=run.plan.code_digests,
    )
    bar, log_file = ProgressBar(run.record, stage, run.tries[stage]), run.log_folder / f"{job_id}.log"

    def on_progress(progress: Progress) -> None:
        if progress.text:
            run.show_progress(step, progress.fraction, progress.text)
        bar.show(progress.fraction)
        run.checkpoint_table.show(progress)
        run.trackers.log(progress)

    run.show_progress(step, None, "starting" if run.tries[stage] == 1 else f"starting try {run.tries[stage]}")
    api = run.connect(step)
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


def _store_log(run: RunContext, file: Path) -> str:
    """Returns where it is: in storage, or else only on this machine."""
    stored = run.attempt.folder / "logs" / file.name
    with contextlib.suppress(InfrastructureError, FileNotFoundError):
        stored.write_bytes(file.read_bytes())
        return stored.uri
    return str(file) if file.exists() else ""
