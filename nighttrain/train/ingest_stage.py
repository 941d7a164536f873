"""The ingest stage's entry: it hands the benchmark a training step, for `ingest.step: model`."""

from functools import partial

import torch

from nighttrain.cluster.jobs.trainers import Trainer
from nighttrain.cluster.spec import StageContext
from nighttrain.ingest import stage
from nighttrain.ingest.batches import Batch
from nighttrain.ingest.settings import IngestSettings
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.ingest.steps import Step
from nighttrain.record import StageResult
from nighttrain.train.job import make_recipe
from nighttrain.train.learner import Learner
from nighttrain.train.settings import TrainSettings
from nighttrain.train.workloads.image import ImageClassifier

PLAIN_STEP = {"strategy": "ddp", "accumulation_steps": 1, "optimizer": None, "loss": None}


def ingest(
    context: StageContext, settings: IngestSettings, data: DataSettings, train: TrainSettings | None
) -> StageResult:
    train = train and train.model_copy(update={"image_size": settings.image_size, **PLAIN_STEP})
    return stage.ingest(context, settings, data, partial(_model_step, train))


def _model_step(train: TrainSettings | None, catalog: Catalog, trainer: Trainer) -> Step:
    assert train is not None
    learner = Learner(ImageClassifier(make_recipe(train, catalog, trainer.world_size)), trainer.device, total_steps=1)

    def take(batch: Batch) -> None:
        learner.step(batch.images, batch.labels)
        if trainer.device.type == "cuda":
            torch.cuda.current_stream().synchronize()  # not the device: the next batch is on its way

    assert isinstance(learner.parallel, torch.nn.parallel.DistributedDataParallel)
    return Step(take, around_pass=learner.parallel.join)  # ranks may get unequal numbers of batches
