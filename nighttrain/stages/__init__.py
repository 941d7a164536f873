"""One module describes each stage. A new stage is a module here, and a line in STAGES."""

from nighttrain.results.series import KnownMetrics
from nighttrain.stages import collectives, health, ingest, sendrecv, signal, sizing, train, validate
from nighttrain.stages.stage import Stage

STAGES = {
    "ingest": ingest.INGEST,
    "sizing": sizing.SIZING,
    "train": train.TRAIN,
    "train-each-way": train.EACH_WAY,
    "validate": validate.VALIDATE,
    "validate-each-way": validate.EACH_WAY,
    "validate-checkpoint": validate.STORED_CHECKPOINT,
    "sendrecv": sendrecv.SENDRECV,
    "signal": signal.SIGNAL,
    "collectives": collectives.COLLECTIVES,
    "health": health.HEALTH,
}
"""By the word that a preset lists. Several may have one name in the record."""

METRICS = KnownMetrics(
    stage_of={name: stage.name for stage in STAGES.values() for name in stage.metrics + stage.occasional_metrics},
    occasional={name for stage in STAGES.values() for name in stage.occasional_metrics},
)

__all__ = ["METRICS", "STAGES", "Stage"]
