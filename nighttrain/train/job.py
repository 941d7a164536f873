"""One training, as its trainers, its validations and the stages around them all know it."""

import contextlib
import io
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

from PIL import Image

from nighttrain.cluster.spec import StageContext
from nighttrain.ingest.sources import Catalog, DataSettings
from nighttrain.progress import Progress
from nighttrain.storage import Location
from nighttrain.train.checkpoints.manifest import Recipe, Validation
from nighttrain.train.checkpoints.store import CheckpointStore, StoredCheckpoint
from nighttrain.train.hub import at_revision, pinned_revision
from nighttrain.train.settings import (
    SMALL_MODEL,
    TRANSFORMING_INPUT,
    CheckpointSettings,
    TrainSettings,
    ValidationSettings,
)
from nighttrain.train.tokens import Tokens

if TYPE_CHECKING:
    from nighttrain.train.workloads.base import Workload

TINY_IMAGE = 64
USUAL_IMAGE = 224


@dataclass(frozen=True)
class Job:
    context: StageContext
    data: DataSettings
    recipe: Recipe
    checkpoint: CheckpointSettings
    validation: ValidationSettings
    variant: str = ""
    """Tells apart the trainings of a run that has several."""
    subfolder: str = ""

    @classmethod
    def of(
        cls,
        context: StageContext,
        data: DataSettings,
        train: TrainSettings,
        checkpoint: CheckpointSettings,
        validation: ValidationSettings,
    ) -> Self:
        layout = context.layout
        if train.workload == "image":
            recipe = make_recipe(train, Catalog.load(context.data_folder), layout.trainers)
        elif train.workload == "lm":
            tokens = Tokens.prepare(context, data, train.tokens_per_row, layout.data_selector)
            text = {"tokenizer": tokens.vocabulary, "sequence_length": tokens.length}
            recipe = _recipe(train, layout.trainers, tokens.fingerprint, **text)
        else:
            recipe = _recipe(train, layout.trainers, data.path or "")
        named = (*train.functions.values(), checkpoint.fn)
        recipe.code_digests = {fn: one for fn, one in context.code_digests.items() if fn in named}
        recipe.weights_revision = pinned_revision(train.weights, context.run_folder)
        job = cls(context, data, recipe, checkpoint, validation)
        return replace(job, recipe=job.store.resumable_recipe()) if train.strategy == "fsdp2" else job

    def workload(self) -> "Workload":
        """Ray Train's controller handles jobs too, and need not import torch."""
        from nighttrain.train.workloads.choice import workload_of

        tokens = cache(lambda split: Tokens.load(self.context.data_folder).rows(split))
        return workload_of(self.recipe, self.data.path, tokens)

    def begin_validation(self) -> Validation:
        return Validation(
            attempt=self.context.attempt,
            job_id=self.context.job_id,
            way=self.validation.fn,
            code_digest=self.context.code_digests.get(self.validation.fn),
            started_at=datetime.now(UTC),
        )

    @property
    def store(self) -> CheckpointStore:
        root = self.context.run_folder / "checkpoints"
        validator = (self.validation.fn, self.context.code_digests.get(self.validation.fn))
        return CheckpointStore(root / self.subfolder if self.subfolder else root, self.recipe, validator)

    @property
    def folder(self) -> Location:
        """This job's Ray Train run, and its checkpoints."""
        return self.store.root / self.context.job_id

    @property
    def weights(self) -> Location | None:
        uri, revision = self.recipe.weights, self.recipe.weights_revision
        if uri is None:
            return None
        return Location(uri=at_revision(uri, revision) if revision else uri, endpoint=self.data.endpoint)

    def announce(self, checkpoint: StoredCheckpoint, state: str | None = None) -> None:
        """Tells the task, and through it the Prefect UI and the trackers, how far a checkpoint has come."""
        validated = "validated" if checkpoint.scores else "validation failed"
        progress = validated if checkpoint.validation else "awaiting validation"
        state = state or (progress if checkpoint.state == "kept" else checkpoint.state)
        metrics = checkpoint.manifest.metrics | {f"val_{name}": value for name, value in checkpoint.scores.items()}
        Progress(step=checkpoint.step, checkpoint=state, metrics=metrics, variant=self.variant).emit()


def make_recipe(train: TrainSettings, catalog: Catalog, trainers: int) -> Recipe:
    side = _longest_side(catalog)
    # A crop of a twentieth of a thumbnail no longer shows what its label says, nor does a mirrored digit.
    for_tiny: Literal["light", "shift"] = "light" if catalog.generated else "shift"
    usual_augmentation = for_tiny if side <= TINY_IMAGE else "imagenet"
    usual_size = max(8, min(side, TINY_IMAGE)) if train.model == SMALL_MODEL else USUAL_IMAGE
    return _recipe(
        train,
        trainers,
        catalog.describe()["fingerprint"],
        classes=catalog.classes,
        image_size=train.image_size or usual_size,
        transform_input=train.model in TRANSFORMING_INPUT,
        augmentation=usual_augmentation if train.augmentation == "auto" else train.augmentation,
    )


def _recipe(train: TrainSettings, trainers: int, fingerprint: str, **of_the_data: Any) -> Recipe:
    stated = train.model_dump(include=Recipe.model_fields.keys() - {"image_size", "augmentation", "sequence_length"})
    stated["learning_rate"] = None if train.optimizer else train.learning_rate
    return Recipe(**stated, **of_the_data, trainers=trainers, data_fingerprint=fingerprint)


def _longest_side(catalog: Catalog) -> int:
    """Among the first few images."""
    sides: list[int] = []
    for data in catalog.source.read(catalog.splits["train"].slice(0, 16)):
        with contextlib.suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            sides += Image.open(io.BytesIO(data)).size if isinstance(data, bytes) else ()
    return max(sides, default=USUAL_IMAGE)
