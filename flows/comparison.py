"""The graph of a comparison: a cluster or two, pairs of trials until the verdict is known, and the teardown."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from prefect import State, get_run_logger

from nighttrain.common.run_ids import short_id
from nighttrain.configs.describe import describe_plan
from nighttrain.configs.preset import COMPARISON
from nighttrain.configs.sides import AbPlan, Side
from nighttrain.errors import NighttrainError
from nighttrain.flows.cancellation import tell_engine_if_cancelled
from nighttrain.flows.graph import run_stages
from nighttrain.flows.runs import FLUSH_S, torn_down, undisturbed
from nighttrain.flows.states import cancelled, not_green
from nighttrain.record import Failure
from nighttrain.results.ab.decision import Pair, decide
from nighttrain.results.ab.model import AbResult
from nighttrain.results.ab.report import ab_markdown, ab_text, headline, store_result
from nighttrain.results.summary import duration
from nighttrain.tasks import Cluster, artifacts, provision
from nighttrain.tasks.admission import taking_turns
from nighttrain.tasks.context import RunContext
from nighttrain.tasks.dead_runs import close_dead_runs
from nighttrain.tasks.links import report_url
from nighttrain.tasks.listener import Listener
from nighttrain.tasks.steps import INTERRUPTIONS, StepFailed, step_task
from nighttrain.tasks.trials import Trial, close, inspect_side


def run_comparison(plan: AbPlan, listener: Listener | None = None) -> AbResult | State[Any]:
    """The result if B is the same or faster, or else the state that says what it is."""
    result = plan.result
    try:
        if plan.sides:
            with _clusters(plan, listener) as hosts:
                _run_pairs(plan, hosts)
    except StepFailed as error:
        result.stop("The comparison could not be made", error.failure)
    except NighttrainError as error:
        result.stop("The comparison could not be made", Failure.of(error, error.kind))
    except INTERRUPTIONS as interruption:
        result.stop("It was cancelled")
        result.was_cancelled = True
        if listener is None:
            tell_engine_if_cancelled()
        return cancelled(interruption, is_in_terminal=listener is not None)
    finally:
        with undisturbed():
            _publish(plan)
    return result if result.verdict in ("same", "faster") else not_green(result.verdict.capitalize(), headline(result))


def _run_pairs(plan: AbPlan, hosts: dict[str, RunContext]) -> None:
    """Pair 0 only warms the caches."""
    result, settings = plan.result, plan.request.settings
    ends_at, pair_s = time.monotonic() + settings.ab.budget_s, 0.0
    pairs: list[Pair] = []
    forgiven: set[str] = set()
    for number in range(settings.ab.max_pairs + 1):
        began = time.monotonic()
        trials = _run_pair(plan, number, hosts, ends_at)
        failed = next((trial for trial in trials if trial.failure), None)
        if failed and time.monotonic() < ends_at:  # or it was only cut short
            _note_failure(result, failed, forgiven)
        elif number and not failed:
            pairs.append((trials[0].record, trials[1].record))
            decide(result, pairs, settings.ab, settings.alerts)
            pair_s = time.monotonic() - began
        if result.verdict != "unsure" or result.reason:
            return
        if time.monotonic() + pair_s >= ends_at:
            result.stop(f"The budget of {duration(settings.ab.budget_s)} has no room for more (ab.budget_s)")
            return
    result.stop(f"It may take no more than {settings.ab.max_pairs} pairs (ab.max_pairs)")


def _run_pair(plan: AbPlan, number: int, hosts: dict[str, RunContext], ends_at: float) -> list[Trial]:
    """Returns A's trial first. The order of running alternates, so that a drift falls on both sides alike."""
    trials = []
    for side in reversed(plan.sides) if number % 2 else plan.sides:
        trials.append(trial := Trial(plan.result.id, side, number, hosts[side.name], ends_at))
        plan.result.order.append(trial.name)
        run_trial.with_options(task_run_name=trial.title)(trial)
        if trial.failure and side.name == "a":
            break
    return sorted(trials, key=lambda trial: trial.name)


def _note_failure(result: AbResult, trial: Trial, forgiven: set[str]) -> None:
    """A hang looks like a failure of the infrastructure, so each side is forgiven only one."""
    side, failure = trial.side.name, trial.failure
    assert failure is not None
    if failure.kind == "infrastructure" and side not in forgiven:
        forgiven.add(side)
        result.notes.append(f"{trial.title} failed, and its pair does not count: {failure.message}")
    elif side == "a":
        result.stop("A failed, so there is nothing to compare B with", failure)
    else:
        result.verdict, result.reason, result.failure = "failed", "B failed where A passed", failure


@step_task("trial")
def run_trial(trial: Trial) -> None:
    """One run of one side's stages."""
    try:
        trial.start()
        run_stages(Cluster(trial))
    finally:
        trial.finish()


@contextlib.contextmanager
def _clusters(plan: AbPlan, listener: Listener | None) -> Iterator[dict[str, RunContext]]:
    """For each side, the run that holds its cluster."""
    hosts: dict[str, RunContext] = {}
    with contextlib.ExitStack() as stack:
        for side in plan.sides:
            shared = hosts.get("a") if plan.result.same_cluster else None
            host = hosts[side.name] = shared or stack.enter_context(_hosting(plan, side, hosts.get("a"), listener))
            side.facts.machine = inspect_side(host, side)
        yield hosts


@contextlib.contextmanager
def _hosting(plan: AbPlan, side: Side, other: RunContext | None, listener: Listener | None) -> Iterator[RunContext]:
    host = RunContext(f"{short_id(plan.result.id)}-cluster-{side.name}", side.request, listener)
    host.least_lifetime_s = plan.request.settings.ab.budget_s + 4 * host.settings.deadlines.provision_s
    try:
        with taking_turns(host, beside=other):
            host.say("\n".join([*close_dead_runs(), *describe_plan(side.plan)]))
            host.begin(side.plan)
            host.record.stages = []
            with torn_down(host):
                provision(host)
                yield host
    finally:
        with undisturbed():
            close(host, has_passed=host.record.failure is None)
            plan.result.notes += host.troubles
            if host.last_step and host.last_step.is_failed() and host.record.failure:
                plan.result.stop("A cluster may still be running", host.record.failure)
            elif host.has_begun and not plan.result.failure:  # the storage has the logs
                shutil.rmtree(host.log_folder, ignore_errors=True)


def _publish(plan: AbPlan) -> None:
    result = plan.result
    result.seconds = (datetime.now(UTC) - result.started_at).total_seconds()
    try:
        file = store_result(result, plan.request.results)
        result.report = report_url(file, result.id) or file.uri
    except NighttrainError as error:
        result.notes.append(f"The result was not stored: {error}")
    get_run_logger().info("%s", ab_text(result))
    artifacts.publish_comparison(plan.request.settings.project.deployed_name(COMPARISON), ab_markdown(result))
    artifacts.flush(FLUSH_S)
