"""Says what changed, while the cluster is still there to confirm it."""

from prefect import task

from nighttrain.errors import NighttrainError
from nighttrain.record import StageResult
from nighttrain.results import alerts
from nighttrain.tasks.jobs import submit
from nighttrain.tasks.listener import say, show_progress
from nighttrain.tasks.run import Run

NOT_REPEATABLE = ("train", "validate")  # a second training would resume from the first one's last checkpoint


@task(persist_result=False)
def judge(run: Run) -> None:
    """Compares the run with those before it, and reruns a suspect benchmark once."""

    def rerun(stage: str) -> StageResult | None:
        if stage in NOT_REPEATABLE or stage not in run.jobs:
            return None
        say(f"{stage} looks worse than usual, so it runs once more.")
        try:
            return submit(run, stage, step="judge")
        except NighttrainError as error:
            say(f"{stage} could not run again: {error}")
            return None

    show_progress("judge", None, "reading the history")
    run.record.verdict = alerts.judge(run.record, run.storage, run.settings.alerts, rerun)
