from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.requirements import require_extra
from nighttrain.stages.stage import Stage, StageSettings


def _check(settings: StageSettings, cluster: ClusterPlan) -> None:
    if cluster.settings.is_rehearsal and cluster.layout.trains_on_gpus:  # other clusters get it installed
        require_extra("health", ["pynvml"], "The health stage")


HEALTH = Stage(
    name="health",
    description="Whether each node and GPU is sound, and as fast as its peers.",
    function="nighttrain.health.stage:health",
    arguments=lambda settings: {},
    metrics=("health.findings", "health.matmul_tflops", "health.memory_gb_s", "health.host_to_device_gb_s"),
    check=_check,
    extras=lambda settings: ["health"],
)
