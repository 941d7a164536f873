"""Runs a stage's Ray job, and passes its progress on."""

import contextlib
import time
from pathlib import Path

from prefect import get_run_logger

from nighttrain.cluster.jobs.submit import run_job
from nighttrain.cluster.provision import lost_nodes, why_nodes_are_missing
from nighttrain.cluster.scripts.shipping import extras
from nighttrain.cluster.spec import JobSpec, StageContext
from nighttrain.common.text import printable
from nighttrain.errors import InfrastructureError
from nighttrain.progress import Progress
from nighttrain.record import StageResult
from nighttrain.tasks.artifacts import ProgressBar
from nighttrain.tasks.context import RunContext

MOST_LINES_AT_ONCE = 100
LONGEST_LINE = 1000
MOST_LOSSES = 5


def submit(run: RunContext, stage: str, step: str) -> StageResult:
    """Runs the stage's job once more, by the deadline of `step`."""
    function, arguments = run.jobs[stage]
    job_id = f"{run.job_prefix}{stage}-{run.attempt.number}-{run.tries[stage]}"
    context = StageContext(
        run_folder=run.attempt.run_folder,
        attempt=run.attempt.number,
        job_id=job_id,
        layout=run.plan.layout,
        code_digests=run.plan.code_digests,
        began_at=time.time() - run.seconds_in(step),
        is_retry=run.tries[stage] > 1,
    )
    environment = run.environments.get(stage)
    bar, log_file = ProgressBar(run.record, stage, run.tries[stage]), run.log_folder / f"{job_id}.log"

    def on_progress(progress: Progress) -> None:
        if progress.text:
            run.show_progress(step, progress.fraction, progress.text)
        bar.show(progress.fraction)
        run.checkpoint_table.show(progress)
        run.trackers.log(progress)

    run.show_progress(step, None, "starting" if run.tries[stage] == 1 else f"starting try {run.tries[stage]}")
    api = run.connect(step)
    lost_before = len(lost_nodes(run.id))
    spec = JobSpec(
        stage=stage, function=function, context=context, arguments=arguments, timeout_s=run.seconds_left(step)
    )
    try:
        stall_s = run.settings.deadlines.stall_s
        result = run_job(
            api,
            spec,
            log_file=log_file,
            stall_s=stall_s,
            on_progress=on_progress,
            project=run.plan.project,
            extras=extras(environment) if environment else None,
            on_output=_show_output if environment else lambda text: None,
        )
    finally:
        log = _store_log(run, log_file)
    result.log = log
    if not result.failure:
        bar.show(1)
    elif result.failure.kind == "infrastructure" and (refusal := why_nodes_are_missing(run.id)):
        result.failure.message += f". {refusal}"
    lost = lost_nodes(run.id)[lost_before:][:MOST_LOSSES]
    if lost and result.failure:
        result.failure.message = " ".join([f"{result.failure.message.rstrip('.')}.", *lost])
    else:  # Ray may have made up for them, but the figures have not
        result.notes += lost
    return result


def _show_output(text: str) -> None:
    """In the Prefect UI. The stored log has what is left out here."""
    lines = text.splitlines()
    left_out = [f"… {len(lines) - MOST_LINES_AT_ONCE:,} lines left out"] if len(lines) > MOST_LINES_AT_ONCE else []
    shown = [line[:LONGEST_LINE] for line in lines[-MOST_LINES_AT_ONCE:]]
    get_run_logger().info("%s", printable("\n".join([*left_out, *shown])))


def _store_log(run: RunContext, file: Path) -> str:
    """Returns where it is: in storage, or else only on this machine."""
    stored = run.attempt.folder / "logs" / file.name
    with contextlib.suppress(InfrastructureError, FileNotFoundError):
        stored.write_bytes(file.read_bytes())
        return stored.uri
    return str(file) if file.exists() else ""
