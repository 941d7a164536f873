"""The stage that runs a job of the user's. It runs on the head, as every stage does, and the command is its child."""

import json
import time
import uuid
from pathlib import Path

import ray

from nighttrain.cluster.gpus import record_gpus
from nighttrain.cluster.jobs import node_checks
from nighttrain.cluster.jobs.nodes import check_placement, live_nodes, node_names, nodes_by_group, this_node
from nighttrain.cluster.model import Layout
from nighttrain.cluster.scripts import figures
from nighttrain.cluster.scripts.environment import JobEnvironment
from nighttrain.cluster.scripts.failures import first_failure
from nighttrain.cluster.scripts.following import clean_up, follow
from nighttrain.cluster.scripts.launchers import like_torchrun, on_the_head, ranks_by_node
from nighttrain.cluster.scripts.observations import Observations
from nighttrain.cluster.scripts.observer.config import VARIABLE, Config
from nighttrain.cluster.scripts.settings import JobSettings
from nighttrain.cluster.spec import StageContext
from nighttrain.progress import Progress, events_folder
from nighttrain.record import Check, Failure, StageResult
from nighttrain.storage import Location

LINGERING_S = 10
"""Helpers such as multiprocessing's resource tracker end a little after their parent."""
LOST = (2, 3)
"""Of Ray's reasons for a node's death: unexpected, and preempted."""


def run(context: StageContext, name: str, job: JobSettings, is_rehearsal: bool, stall_s: float) -> StageResult:
    layout, lost_before = context.layout, _lost_nodes()
    # A folder for each try, so that a script which resumes by itself still does all the work that is timed.
    checkpoints = context.run_folder / "checkpoints" / "jobs" / context.job_id
    config = _config(context, job, checkpoints, is_rehearsal)
    counts = ranks_by_node(layout, job.role, job.workers)
    variables = _variables(context, name, config, checkpoints, sum(counts)) | JobEnvironment.unpack().values
    if job.launcher == "ray":
        launching, commands = on_the_head(config, job.run, variables), 1
    else:
        launching, commands = like_torchrun(config, variables, layout, job), sum(counts)

    Progress(text="starting the command").emit()
    seen, failure, has_passed = Observations(time.time()), None, False
    try:
        with launching as poll:
            seen.started_at = time.time()
            follow(poll, seen, config, commands, stall_s, context.ends_at)
            seconds, failure = seen.ended_at - seen.started_at, first_failure(seen, node_names())
            has_passed = failure is None
            left = clean_up(seen, config, _nodes(layout), LINGERING_S) if has_passed else []
    finally:
        if not has_passed:
            clean_up(seen, config, _nodes(layout), grace_s=0)
        seen.finish_log()

    notes = figures.notes(seen, node_names())
    if failure:
        return StageResult(name=name, failure=_with_lost_nodes(failure, _lost_nodes() - lost_before), notes=seen.notes)
    own, were_given = figures.own_metrics(name, job.metrics, seen)
    metrics = list({metric.name: metric for metric in [*figures.measured(name, seen, seconds), *own]}.values())
    checks = [
        _check_nothing_is_left(left),
        *_check_placement(job, layout, seen),
        *([were_given] if job.metrics else []),
    ]
    result = StageResult(
        name=name,
        summary=figures.summary(name, seen, metrics, job.metrics),
        metrics=metrics,
        checks=checks,
        notes=notes,
        tables=figures.rank_table(name, seen, node_names()),
        details={"checkpoint_dir": checkpoints.uri, **figures.details(seen)},
    )
    if config.gpus and not layout.emulated:
        used = {rank.node for rank in seen.ranks} | set(seen.rank_nodes.values())
        used &= set(live_nodes(layout, layout.with_role(job.role)[0]))
        names, answers = node_names(), node_checks.ask(node_checks.start_cuda, used, "starting CUDA")
        gpus = [(names[node], gpu) for node, answer in sorted(answers.items()) for gpu in answer.gpus]
        record_gpus(result, gpus, config.accelerator)
    return result


def _config(context: StageContext, job: JobSettings, checkpoints: Location, is_rehearsal: bool) -> Config:
    layout, job_id = context.layout, f"{context.job_id}-{uuid.uuid4().hex[:8]}"
    group = layout.with_role(job.role)[0]
    return Config(
        job_id=job_id,
        folder=str(events_folder().parent / "nighttrain" / job_id),
        role=job.role,
        selector=group.selector,
        data_selector=layout.data_selector if layout.loading_groups else layout.validation_selector,
        accelerator=group.accelerator,
        gpus=group.max_gpus,
        emulated=layout.emulated,
        is_rehearsal=is_rehearsal,
        checkpoints=checkpoints.uri,
    )


def _variables(context: StageContext, name: str, config: Config, checkpoints: Location, workers: int) -> dict[str, str]:
    if not checkpoints.is_s3:
        Path(checkpoints.path).mkdir(parents=True, exist_ok=True)
    return {
        "NIGHTTRAIN_RUN_ID": context.run_folder.name,
        "NIGHTTRAIN_ATTEMPT": str(context.attempt),
        "NIGHTTRAIN_JOB": name,
        "NIGHTTRAIN_CHECKPOINT_DIR": checkpoints.uri,
        "NIGHTTRAIN_WORKERS": str(workers),
        "NIGHTTRAIN_LABEL_SELECTOR": json.dumps(config.selector),
        VARIABLE: json.dumps(config._asdict()),
        **({"AWS_ENDPOINT_URL_S3": checkpoints.endpoint} if checkpoints.is_s3 and checkpoints.endpoint else {}),
    }


def _nodes(layout: Layout) -> set[str]:
    return {this_node(), *(node for group in layout.groups for node in live_nodes(layout, group))}


def _lost_nodes() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if not node["Alive"] and node["DeathReason"] in LOST}


def _with_lost_nodes(failure: Failure, lost: set[str]) -> Failure:
    """Whatever a script raises after losing a node, it is worth another try."""
    if lost:
        names = node_names()
        failure.kind = "infrastructure"
        failure.message = f"the cluster lost {', '.join(sorted(names[node] for node in lost))}; {failure.message}"
    return failure


def _check_nothing_is_left(left: list[str]) -> Check:
    detail = f"the command exited with 0, but left {', '.join(left[:5])} running. Wait for what the script starts."
    return Check(name="clean exit", passed=not left, detail=detail if left else "every process ended with the command")


def _check_placement(job: JobSettings, layout: Layout, seen: Observations) -> list[Check]:
    """Training on the head is a fault where the head's CPUs then stand in for real GPUs."""
    groups = layout.with_role(job.role)
    on_the_head = [rank for rank in seen.ranks if rank.is_launched and job.launcher == "ray"]
    may_use_the_head = layout.emulated or not groups[0].max_gpus
    ranks = [rank for rank in seen.ranks if not (may_use_the_head and rank in on_the_head)]
    nodes = {rank.node for rank in ranks} | set(seen.rank_nodes.values())
    if not nodes:
        return []
    check = check_placement("placement", nodes_by_group(layout, nodes), groups)
    if check.passed:
        return [check]
    if on_the_head:
        fix = "The script trains on the head. Set `launcher: torchrun`, and `workers: 1` if it is for one GPU."
    elif any(rank.trainer for rank in ranks):
        fix = "Take label_selector and accelerator_type out of the script's ScalingConfig, or change the job's role."
    else:
        fix = 'Give its actors label_selector=json.loads(os.environ["NIGHTTRAIN_LABEL_SELECTOR"]).'
    return [check.model_copy(update={"detail": f"the ranks {check.detail}, the {job.role} nodes. {fix}"})]
