from nighttrain.stages.links import transports
from nighttrain.stages.stage import Stage

SIGNAL = Stage(
    name="signal",
    description="Latency of signals between pairs of ranks.",
    function="nighttrain.p2p.stage:signal",
    arguments=lambda settings: {"settings": settings.p2p},
    user_code=transports,
)
