from nighttrain.errors import InputError
from nighttrain.ingest.sizing.model import refuse_nothing_to_size
from nighttrain.stages.stage import Inputs, Stage, StageSettings


def _check_inputs(settings: StageSettings, inputs: Inputs) -> None:
    inputs.require_training_rows(per_trainer=1)
    if settings.ingest.node_rows_per_s and inputs.catalog.source.is_sequential:
        raise InputError(
            f"data.path: {inputs.catalog.path} is Parquet or compressed shards, whose few readers do not grow with the "
            "nodes, so sizing cannot emulate its storage. Rehearse on image files, or set ingest.node_rows_per_s=null."
        )


SIZING = Stage(
    name="sizing",
    description="How many data nodes keep the trainers busy.",
    function="nighttrain.ingest.sizing.stage:sizing",
    arguments=lambda settings: {"settings": settings.sizing, "ingest": settings.ingest, "data": settings.data},
    metrics=("sizing.rows_per_s_of_one_node", "sizing.prediction_error", "sizing.data_nodes"),
    roles=lambda settings: {"train", "data"},
    splits=("train",),
    check=lambda settings, cluster: refuse_nothing_to_size(cluster.layout),
    check_inputs=_check_inputs,
)
