from nighttrain.stages.links import transports
from nighttrain.stages.stage import Stage

SENDRECV = Stage(
    name="sendrecv",
    description="Latency and bandwidth between pairs of ranks.",
    function="nighttrain.p2p.stage:sendrecv",
    arguments=lambda settings: {"settings": settings.p2p},
    user_code=transports,
)
