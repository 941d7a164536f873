"""One task per stage. Each names a library function and the settings that it takes."""

from typing import Any

from prefect import Task, task

from nighttrain.tasks.jobs import run_as_job
from nighttrain.tasks.run import Run


@task(persist_result=False)
def ingest(run: Run) -> None:
    """How fast rows reach the trainers, and what holds them back."""
    settings = run.settings
    model = settings.train if settings.ingest.step == "model" else None
    run_as_job(run, "nighttrain.train.ingest_stage:ingest", settings=settings.ingest, data=settings.data, train=model)


@task(persist_result=False)
def sizing(run: Run) -> None:
    """How many data nodes keep the trainers busy."""
    settings, function = run.settings, "nighttrain.ingest.sizing.stage:sizing"
    run_as_job(run, function, settings=settings.sizing, ingest=settings.ingest, data=settings.data)


@task(persist_result=False)
def train(run: Run) -> None:
    """Trains, while checkpoints are uploaded and validated."""
    _train(run, "nighttrain.train.stage:train")


@task(persist_result=False)
def validate(run: Run) -> None:
    """Collects the validations made during training."""
    _validate(run, "nighttrain.train.validation.stage:validate")


@task(name="train", persist_result=False)
def train_each_way(run: Run) -> None:
    """Trains once for each way to save and validate checkpoints."""
    _train(run, "nighttrain.train.compare:train")


@task(name="validate", persist_result=False)
def validate_each_way(run: Run) -> None:
    """Collects the validations of each training."""
    _validate(run, "nighttrain.train.compare:validate")


@task(name="validate", persist_result=False)
def validate_checkpoint(run: Run) -> None:
    """Scores one stored checkpoint."""
    assert run.plan.checkpoint is not None
    function, settings = "nighttrain.train.validation.stage:validate_one", run.settings
    scored: dict[str, Any] = {"folder": run.plan.checkpoint.folder, "checkpoint": settings.checkpoint}
    run_as_job(run, function, settings=settings.validation, data=settings.data, **scored)


@task(persist_result=False)
def sendrecv(run: Run) -> None:
    """Latency and bandwidth between pairs of ranks."""
    run_as_job(run, "nighttrain.p2p.stage:sendrecv", settings=run.settings.p2p)


@task(persist_result=False)
def signal(run: Run) -> None:
    """Latency of signals between pairs of ranks."""
    run_as_job(run, "nighttrain.p2p.stage:signal", settings=run.settings.p2p)


def own_benchmark(name: str) -> Task[[Run], None]:
    @task(name=name, persist_result=False)
    def benchmark(run: Run) -> None:
        """A benchmark from `code.benchmarks`."""
        function = run.settings.code.benchmarks[name]
        run_as_job(run, "nighttrain.cluster.own_benchmark:run", name=name, function=function)

    return benchmark


def _train(run: Run, function: str) -> None:
    settings = run.settings
    run_as_job(
        run,
        function,
        settings=settings.train,
        data=settings.data,
        checkpoint=settings.checkpoint,
        validation=settings.validation,
        not_its_own={"validation"},  # mending a validation function is no reason to train again
    )


def _validate(run: Run, function: str) -> None:
    settings = run.settings
    run_as_job(
        run,
        function,
        settings=settings.validation,
        data=settings.data,
        train=settings.train,
        checkpoint=settings.checkpoint,
        trained_by=run.record.stage("train").details["job_id"],
    )
