"""Says what changed, while the cluster is still there to confirm it."""

from nighttrain.common.verdict import Verdict
from nighttrain.configs.stage_list import all_stages
from nighttrain.errors import NighttrainError
from nighttrain.record import StageResult
from nighttrain.results import alerts
from nighttrain.results.commits import add_commits
from nighttrain.stages import METRICS
from nighttrain.tasks.context import RunContext
from nighttrain.tasks.jobs import submit
from nighttrain.tasks.steps import step_task, vital_step


@step_task()
def judge(run: RunContext, results: list[StageResult]) -> Verdict:
    """Compares the results with earlier runs' and with their limits, and reruns a suspect benchmark once."""
    stages = all_stages(run.plan.preset, run.settings)

    def rerun(name: str) -> StageResult | None:
        if name not in run.jobs or not stages[name].is_repeatable:
            return None
        run.say(f"{name} looks worse than usual, so it runs once more.")
        run.tries[name] += 1
        try:
            return submit(run, name, step="judge")
        except NighttrainError as error:
            run.say(f"{name} could not run again: {error}")
            return None

    def comparing(name: str) -> str:
        wanted = [*stages[name].needs, name] if name in stages and len(stages) > 1 else []
        return " ".join([run.request.command("ab"), *(f"--only {stage}" for stage in wanted)])

    # A run that was not judged may have broken a limit, so it cannot pass.
    with vital_step(run, "judge"):
        run.show_progress("judge", None, "reading the history")
        record = run.record.model_copy(update={"stages": results})
        run.record.verdict = verdict = alerts.judge(record, run.storage, run.settings.alerts, METRICS, rerun)
        add_commits(verdict, run.request.project, comparing if run.record.command else None)
    return verdict
