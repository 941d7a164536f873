"""All settings of a run. Each library package keeps its own section."""

import json
import re
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from packaging.requirements import InvalidRequirement, Requirement
from pydantic import Field, PlainSerializer, ValidationInfo, field_validator

from nighttrain.cluster.providers.sections import ClusterSections
from nighttrain.cluster.scripts.settings import JobSettings
from nighttrain.common.redaction import MASK, without_passwords
from nighttrain.common.settings import WEEK_S, FunctionName, Settings
from nighttrain.ingest.sources import DataSettings
from nighttrain.results.settings import AbSettings, AlertSettings, NotifySettings, RetentionSettings
from nighttrain.stages import METRICS, STAGES
from nighttrain.stages.stage import StageSettings

CLOSING_STEPS = ("teardown", "record", "notify", "prune")
MOST_RETRIES = 100


class DeadlineSettings(Settings):
    """A step's deadline covers all of its tries."""

    check_s: float = Field(default=900, gt=0, le=WEEK_S)
    """Seconds allowed for the checks before a run, which include listing the data."""
    provision_s: float = Field(default=1800, gt=0, le=WEEK_S)
    """Seconds allowed for the cluster to start."""
    ingest_s: float = Field(default=1800, gt=0, le=WEEK_S)
    """Seconds allowed for the ingest stage."""
    train_s: float = Field(default=7200, gt=0, le=WEEK_S)
    """Seconds allowed for the train stage, including the validations that run during it."""
    validate_s: float = Field(default=1800, gt=0, le=WEEK_S)
    """Seconds allowed for the validate stage."""
    sendrecv_s: float = Field(default=900, gt=0, le=WEEK_S)
    """Seconds allowed for the sendrecv stage."""
    signal_s: float = Field(default=900, gt=0, le=WEEK_S)
    """Seconds allowed for the signal stage."""
    sizing_s: float = Field(default=3600, gt=0, le=WEEK_S)
    """Seconds allowed for the sizing stage, including its waits for new nodes."""
    benchmark_s: float = Field(default=900, gt=0, le=WEEK_S)
    """Seconds allowed for the health stage, the collectives stage, and each benchmark in `code.benchmarks`."""
    judge_s: float = Field(default=1800, gt=0, le=WEEK_S)
    """Seconds allowed for comparing the run with its history, including the reruns that confirm a regression."""
    own_flow_s: float = Field(default=8 * 3600, gt=0, le=WEEK_S)
    """Seconds after which the cluster of your own Prefect flow is torn down, even if the flow hangs."""
    queue_s: float = Field(default=6 * 3600, gt=0, le=WEEK_S)
    """Seconds that a run may wait for another run to finish on the same machine or attached cluster, or for Kueue to
    admit its cluster."""
    stall_s: float = Field(default=600, ge=10, le=WEEK_S)
    """A stage that reports no progress for this many seconds is stopped."""
    retries: int = Field(default=2, ge=0, le=MOST_RETRIES)
    """How many times a step is retried after an infrastructure failure. No other kind of failure is retried."""

    def of(self, step: str) -> float:
        """A step's name may say what it is for, as in `provision b`."""
        return float(getattr(self, f"{step.partition(' ')[0]}_s", self.benchmark_s))


class ScheduleSettings(Settings):
    cron: str | None = "0 4 * * *"
    """When the nightly starts, as a cron expression, or `null` for never. Any other deployment is scheduled only if its
    own section sets this."""
    timezone: str = "UTC"
    """The time zone of the cron expression, such as `Europe/Paris`."""
    max_late_s: float = Field(default=4 * 3600, gt=0)
    """A scheduled run is skipped if it would start more than this many seconds late."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        """Missed nights are found by cronsim, so it must read the expression too, as Prefect must."""
        if cron is None:
            return None
        form = "write minute, hour, day, month, weekday, as in 0 4 * * *"
        if len(cron.split()) != 5:
            raise ValueError(f"wrong number of fields; {form}")
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(f"{str(error).lower()}; {form}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_time_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError("must be an IANA time zone, such as UTC or Europe/Paris") from None


class ProjectSettings(Settings):
    name: str | None = Field(default=None, pattern=r"^[a-z0-9][a-z0-9_-]{0,39}$")
    """A name that keeps this project's deployments, tag and default storage apart from those of other projects. With
    the name `vision`, Prefect shows `ingest/fixed` as `ingest/vision-fixed`."""

    def deployed_name(self, deployment: str) -> str:
        return deployment.replace("/", f"/{self.name}-") if self.name else deployment


class PrefectSettings(Settings):
    deployments: list[str] | None = Field(default=None, min_length=1)
    """The deployments that `serve` and `deploy` register, such as `[nightly, ingest/fixed]`. The default is all. This
    project's other deployments are deleted from the server."""
    work_queue: str | None = None
    """The queue of the work pool on which `deploy` puts a deployment."""
    job_variables: dict[str, Annotated[Any, PlainSerializer(lambda _: MASK, when_used="json")]] = Field(
        default={}, repr=False
    )
    """Job variables that `deploy` sets, such as `{image: my-image:1}`. No record shows their values."""
    repository: str | None = None
    """The URL of the git repository that holds this project. With it, `deploy` makes each run clone the project."""
    branch: str | None = None
    """The branch or tag to clone. The default is the repository's default branch."""
    token_block: str | None = None
    """The name of the Prefect Secret block that holds an access token for a private repository."""

    @field_validator("deployments", mode="before")
    @classmethod
    def _may_be_text(cls, names: Any) -> Any:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("repository")
    @classmethod
    def _holds_no_token(cls, url: str | None) -> str | None:
        if url and re.match(r"https?://[^/]*@", url):
            raise ValueError("must hold no login, since the Prefect UI shows it. Set prefect.token_block")
        return url


def _check_stage_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError(f"{name!r} must be lower-case letters, digits, - and _")
    if f"{name}_s" in DeadlineSettings.model_fields or name in CLOSING_STEPS:
        raise ValueError(f"{name} is the name of one of nighttrain's own steps. Choose another, such as my-{name}")


class CodeSettings(Settings):
    packages: list[str] = []
    """The pip requirements of your code, such as `timm>=1`. They are installed on nodes that lack them."""
    include: list[str] = []
    """Files or folders of your project that are sent to the nodes even if they are hidden, large or ignored by git."""
    benchmarks: dict[str, FunctionName] = {}
    """Your own benchmark functions, which the nightly runs as extra stages, such as `{matmul:
    my_benchmarks:matmul}`."""

    @field_validator("benchmarks")
    @classmethod
    def _have_names_of_their_own(cls, benchmarks: dict[str, str]) -> dict[str, str]:
        for name in benchmarks:
            _check_stage_name(name)
        return benchmarks

    @field_validator("include")
    @classmethod
    def _are_in_the_project(cls, paths: list[str]) -> list[str]:
        if any(PurePath(path).is_absolute() or ".." in PurePath(path).parts or not path.strip() for path in paths):
            raise ValueError("must be paths inside the project's folder, such as data/sample.parquet")
        return paths

    @field_validator("packages")
    @classmethod
    def _are_requirements(cls, packages: list[str]) -> list[str]:
        for package in packages:
            try:
                Requirement(package)
            except InvalidRequirement:
                raise ValueError(f"{package!r} is not a pip requirement, such as timm>=1") from None
        return packages


class RunSettings(ClusterSections, StageSettings):
    code: CodeSettings = CodeSettings()
    alerts: AlertSettings = AlertSettings()
    ab: AbSettings = AbSettings()
    notify: NotifySettings = NotifySettings()
    retention: RetentionSettings = RetentionSettings()
    deadlines: DeadlineSettings = DeadlineSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    project: ProjectSettings = ProjectSettings()
    prefect: PrefectSettings = PrefectSettings()
    jobs: dict[str, JobSettings] = {}
    """Your own scripts, by name. Each is a stage of the nightly."""
    stages: list[str] | None = Field(default=None, min_length=1)
    """The stages that the nightly runs, in order. The default is ingest, train, validate, sendrecv and signal, and then
    your benchmarks and your jobs."""

    @field_validator("jobs")
    @classmethod
    def _have_names_of_their_own(cls, jobs: dict[str, JobSettings], info: ValidationInfo) -> dict[str, JobSettings]:
        ours = {*STAGES, *(metric.partition(".")[0] for metric in METRICS.stage_of)}
        ours -= {"health", "collectives"}  # users had these names first, and theirs take the place of ours
        for name in jobs:
            _check_stage_name(name)
            if name in ours:
                raise ValueError(f"{name} names a stage or metrics of nighttrain's. Choose another, such as my-{name}")
            if name in info.data.get("code", CodeSettings()).benchmarks:
                raise ValueError(f"{name} is in code.benchmarks too. Give the job another name")
        return jobs

    @field_validator("stages", mode="before")
    @classmethod
    def _may_be_text(cls, stages: Any) -> Any:
        return stages.replace(",", " ").split() if isinstance(stages, str) else stages

    def deadline_of(self, step: str, stages: list[str]) -> float:
        """The judge may have to run each job among the run's `stages` again."""
        if step == "judge":
            return self.deadlines.judge_s + sum(self.jobs[name].deadline_s for name in stages if name in self.jobs)
        return self.jobs[step].deadline_s if step in self.jobs else self.deadlines.of(step)

    def shown(self) -> dict[str, Any]:
        """For the record and the terminal: without secrets."""
        shown: dict[str, Any] = json.loads(without_passwords(self.model_dump_json(indent=0)))
        return shown

    def with_data(self, data: DataSettings) -> Self:
        endpoint = data.endpoint or self.storage.endpoint
        return self.model_copy(update={"data": data.model_copy(update={"endpoint": endpoint})})


SECTIONS: dict[str, type[Settings]] = {
    name: field.annotation
    for name, field in RunSettings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Settings)
}
"""All but `jobs` and `stages`."""
