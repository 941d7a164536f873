from nighttrain.stages import links
from nighttrain.stages.stage import Stage

SENDRECV = Stage(
    name="sendrecv",
    description="Latency and bandwidth between pairs of ranks.",
    function="nighttrain.p2p.stage:sendrecv",
    arguments=lambda settings: {"settings": settings.p2p},
    check=links.check,
    user_code=links.transports,
)
