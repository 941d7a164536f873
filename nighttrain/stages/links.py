"""What the stages that measure links between ranks have in common."""

from nighttrain.cluster.plan import ClusterPlan
from nighttrain.p2p.placement import check_links
from nighttrain.stages.stage import StageSettings


def check(settings: StageSettings, cluster: ClusterPlan) -> None:
    check_links(cluster.layout, settings.p2p, cluster.is_on_this_machine)


def transports(settings: StageSettings) -> dict[str, str | None]:
    return {f"p2p.transports[{place}]": name for place, name in enumerate(settings.p2p.transports or [])}
