"""The graph of every deployment: one cluster, and on it the stages that its preset lists."""

from typing import Any

from prefect import State

from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan
from nighttrain.configs.stage_list import all_stages
from nighttrain.errors import NighttrainError
from nighttrain.flows.runs import RunFailed, running
from nighttrain.flows.states import cancelled, failed, skipped
from nighttrain.record import RunRecord, StageResult
from nighttrain.tasks import Cluster, provision, stage_task
from nighttrain.tasks.admission import why_too_late
from nighttrain.tasks.listener import Listener
from nighttrain.tasks.stages import end_stage
from nighttrain.tasks.steps import INTERRUPTIONS

Outcome = RunRecord | State[Any]


def run_deployment(request: Request, plan: Plan | None = None, listener: Listener | None = None) -> Outcome:
    """The record of a green run, or else the state that says what became of it."""
    try:
        if reason := why_too_late(request.settings.schedule):
            return skipped(reason)
        with running(request, plan, listener) as run:
            run_stages(provision(run))
    except (RunFailed, NighttrainError) as error:
        return failed(error)
    except INTERRUPTIONS as interruption:
        return cancelled(interruption, is_in_terminal=listener is not None)
    return run.record


def run_stages(cluster: Cluster) -> None:
    """One after another, so that none disturbs another's figures. A failure blocks only the stages that need it."""
    run = cluster.run
    stages = all_stages(run.plan.preset, run.settings)
    for name in run.plan.stages:
        needed = [run.record.stage(need) for need in stages[name].needs]
        if missing := [result.name for result in needed if result.status != "completed"]:
            end_stage(run, StageResult(name=name, status="skipped", summary=f"it needs {missing[0]}"))
        else:
            stage_task(name)(cluster, *needed, return_state=True)
