from nighttrain.cluster.plan import ClusterPlan
from nighttrain.p2p.placement import check_links
from nighttrain.stages.stage import Stage, StageSettings


def _check(settings: StageSettings, cluster: ClusterPlan) -> None:
    own = [name for name in settings.p2p.transports or [] if name in ("gloo", "nccl")] or None
    check_links(cluster.layout, settings.p2p.model_copy(update={"transports": own}), cluster.is_on_this_machine)


COLLECTIVES = Stage(
    name="collectives",
    description="Latency and bus bandwidth of collectives, within each node and across nodes.",
    function="nighttrain.p2p.stage:collectives",
    arguments=lambda settings: {"settings": settings.p2p},
    metrics=("collectives.latency_us", "collectives.algorithm_bandwidth_gb_s", "collectives.bus_bandwidth_gb_s"),
    roles=lambda settings: {"train"},
    measures_links=True,
    check=_check,
)
