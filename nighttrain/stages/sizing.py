from nighttrain.stages.stage import Stage

SIZING = Stage(
    name="sizing",
    description="How many data nodes keep the trainers busy.",
    function="nighttrain.ingest.sizing.stage:sizing",
    arguments=lambda settings: {"settings": settings.sizing, "ingest": settings.ingest, "data": settings.data},
)
