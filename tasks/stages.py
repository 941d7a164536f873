"""A stage as a task: it runs as a Ray job, unless an earlier attempt's result still holds."""

import hashlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import Task
from prefect.runtime import flow_run
from pydantic_core import to_json, to_jsonable_python

from nighttrain.common.redaction import is_secret_name
from nighttrain.configs.describe import describe_data
from nighttrain.configs.plan import make_plan, with_indexed_shards
from nighttrain.configs.preset import own_preset
from nighttrain.configs.stage_list import all_stages
from nighttrain.errors import InfrastructureError, InputError
from nighttrain.record import StageResult
from nighttrain.results.summary import duration
from nighttrain.stages import STAGES, Stage
from nighttrain.tasks.artifacts import publish_stage
from nighttrain.tasks.context import Cluster, RunContext
from nighttrain.tasks.jobs import submit
from nighttrain.tasks.steps import StepFailed, one_try, step_task


def stage_task(name: str) -> Task[..., StageResult]:
    """The task of a built-in stage, of a job in `jobs`, or of a benchmark in `code.benchmarks`."""
    description = STAGES[name].description if name in STAGES else "A job or a benchmark of your own."

    @step_task(name, description)
    def stage(cluster: Cluster, *earlier: StageResult) -> StageResult:
        run = cluster.run
        if run.is_closing or name in run.ended_stages:
            raise InputError(f"{name} runs once in a run, and inside its `with open_run(…)` block")
        with run.stage_lock:
            return _try_stage(run, name, earlier)

    return stage


def _try_stage(run: RunContext, name: str, earlier: tuple[StageResult, ...]) -> StageResult:
    inputs = ""
    try:
        with one_try(run, name):
            stage = _checked_stage(run, name)
            arguments = stage.arguments(run.settings, *_needed(stage, earlier))
            run.jobs[name], inputs = (stage.function, to_jsonable_python(arguments)), _inputs(run, stage, arguments)
            result = _taken_over(run, stage, inputs)
            outcome = "passed in an earlier attempt" if result and result.status == "completed" else None
            result = result or _run_job(run, name)
    except StepFailed as error:
        if not any(one.name == name and one.failure == error.failure for one in run.record.stages):
            run.set_result(StageResult(name=name, seconds=run.seconds_in(name), failure=error.failure))
        if error.is_retried:
            run.failed_tries[name].append(f"Try {run.tries[name]} failed: {error.failure.message}")
            run.say(f"Try {run.tries[name]} of {name} failed, and another follows: {error.failure.message}")
        else:
            end_stage(run, run.record.stage(name), inputs)
        raise
    except BaseException:
        run.set_result(StageResult(name=name, status="cancelled", seconds=run.seconds_in(name), summary="interrupted"))
        raise
    end_stage(run, result, inputs, outcome)
    return result


def end_stage(run: RunContext, result: StageResult, inputs: str = "", outcome: str | None = None) -> None:
    run.set_result(result)
    run.ended_stages.add(result.name)
    run.say(f"{result.name} {outcome or f'{result.status} in {duration(result.seconds)}'}")
    try:
        run.attempt.write_stage(result, inputs)
    except InfrastructureError as error:  # the record holds it too, and storage may be back by then
        run.record.warnings.append(str(error))


def _checked_stage(run: RunContext, name: str) -> Stage:
    """A flow of the user's may call a stage that it did not announce, which is then checked here."""
    if name not in run.plan.stages:
        plan = make_plan(run.request, own_preset(run.record.name, [*run.plan.stages, name]))
        run.adopt(replace(plan, cluster=run.plan.cluster))
    stage = all_stages(run.plan.preset, run.settings)[name]
    if stage.splits and run.plan.indexing:
        _index_shards(run, name, *run.plan.indexing)
    return stage


def _index_shards(run: RunContext, step: str, function: str, arguments: dict[str, Any]) -> None:
    job = f"{step}-index"
    run.jobs[job], run.tries[job] = (function, to_jsonable_python(arguments)), run.tries[step]
    if failure := submit(run, job, step).failure:
        raise StepFailed(failure)
    run.adopt(with_indexed_shards(run.plan, run.request))
    run.say("\n".join(describe_data(run.plan)))


def _needed(stage: Stage, earlier: tuple[StageResult, ...]) -> list[StageResult]:
    passed = {result.name: result for result in earlier if result.status == "completed"}
    for need in stage.needs:
        if need not in passed:
            raise InputError(f"it needs the result of {need}, as in {stage.name}(cluster, {need}(cluster))")
    return [passed[need] for need in stage.needs]


def _inputs(run: RunContext, stage: Stage, arguments: dict[str, Any]) -> str:
    """The digest by which a later attempt knows whether to run the stage again."""
    own = {name: value for name, value in arguments.items() if name not in stage.ignored_on_rerun}
    code = [
        run.plan.code_digests[function]
        for setting, function in stage.user_code(run.settings).items()
        if function in run.plan.code_digests and setting.partition(".")[0] not in stage.ignored_on_rerun
    ]
    if stage.job:  # a longer deadline, or a new token, is no reason to run it again
        own["job"] = stage.job.model_dump(exclude={"deadline_s"})
        env = sorted(
            f"{key}={value}" for key, value in run.environments[stage.name].values.items() if not is_secret_name(key)
        )
        code += [run.plan.code_digests[f"jobs.{stage.name}.run"], *env, *run.settings.code.packages]
    data = run.record.data.get("text", {}) if stage.reads(run.settings) == "text" else run.record.data
    inputs = [stage.function, own, run.plan.layout, data.get("fingerprint"), *code]
    return hashlib.sha256(to_json(inputs)).hexdigest()


def _taken_over(run: RunContext, stage: Stage, inputs: str) -> StageResult | None:
    """None if the stage has to run."""
    only = {*run.request.only}
    if stage.name in only and run.request.rerun and flow_run.get_run_count() <= 1:
        return None
    if passed := run.attempt.passed_earlier(stage.name, inputs):
        return passed
    if not only or only & {stage.name, *stage.needs}:
        return None
    last = run.attempt.last_result(stage.name)
    stale = StageResult(name=stage.name, status="skipped", summary="it has not passed with these settings and code")
    return last if last and last.failure else stale


def _run_job(run: RunContext, name: str) -> StageResult:
    result = submit(run, name, step=name)
    result.seconds = run.seconds_in(name)
    result.started_at = datetime.now(UTC) - timedelta(seconds=result.seconds)
    result.notes += run.failed_tries[name]  # a stage that needed several tries is green, but not silently so
    run.set_result(result)
    publish_stage(run.record, result)
    if result.failure:
        raise StepFailed(result.failure)
    return result
