from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.scripts.environment import JobEnvironment
from nighttrain.cluster.scripts.settings import JobSettings
from nighttrain.errors import InputError
from nighttrain.stages.stage import Stage, StageSettings

MEASURED = (
    "steps_per_s",
    "seconds",
    "first_step_s",
    "step_s",
    "data_wait_share",
    "checkpoint_blocked_s",
    "slowest_rank_lag_s",
)


def own_job(name: str, job: JobSettings, is_rehearsal: bool, stall_s: float) -> Stage:
    def check(settings: StageSettings, cluster: ClusterPlan) -> None:
        JobEnvironment.resolve(name, job, load_secret=lambda block: "")  # only a flow can ask Prefect for those
        for role in [job.role, *job.extra_roles]:
            if not cluster.layout.with_role(role):
                raise InputError(
                    f"jobs.{name} needs {role} nodes, and the cluster has none. "
                    f"Add a group with `role: {role}` to cluster.file, or give the job another role."
                )
        gpus = cluster.layout.with_role(job.role)[0].max_gpus
        if job.workers and 0 < gpus < job.workers and not is_rehearsal:
            raise InputError(f"jobs.{name}.workers is {job.workers}, but the {job.role} nodes have {gpus} GPUs.")

    return Stage(
        name=name,
        description="A script from `jobs`.",
        function="nighttrain.cluster.scripts.stage:run",
        arguments=lambda settings: {"name": name, "job": job, "is_rehearsal": is_rehearsal, "stall_s": stall_s},
        metrics=tuple(f"{name}.{metric}" for metric in [*MEASURED, *job.metrics]),
        roles=lambda settings: {job.role, *job.extra_roles},
        check=check,
        ignored_on_rerun=("stall_s",),
        job=job,
    )
