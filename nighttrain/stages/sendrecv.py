from nighttrain.stages import links
from nighttrain.stages.stage import Stage

SENDRECV = Stage(
    name="sendrecv",
    description="Latency and bandwidth between pairs of ranks.",
    function="nighttrain.p2p.stage:sendrecv",
    arguments=lambda settings: {"settings": settings.p2p},
    metrics=(
        "sendrecv.latency_us",
        "sendrecv.latency_p99_us",
        "sendrecv.bandwidth_gb_s",
        "sendrecv.bus_bandwidth_gb_s",
    ),
    roles=lambda settings: {"train"},
    measures_links=True,
    check=links.check,
    user_code=links.transports,
)
