from nighttrain.stages import links
from nighttrain.stages.stage import Stage

SIGNAL = Stage(
    name="signal",
    description="Latency of signals between pairs of ranks.",
    function="nighttrain.p2p.stage:signal",
    arguments=lambda settings: {"settings": settings.p2p},
    metrics=("signal.latency_us", "signal.latency_p99_us"),
    roles=lambda settings: {"train"},
    measures_links=True,
    check=links.check,
    user_code=links.transports,
)
