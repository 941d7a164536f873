"""The data that a run reads, or the reason why it cannot."""

import pyarrow.compute as pc

from nighttrain.cluster.plan import ClusterPlan, refuse_unshared
from nighttrain.configs.model import RunSettings
from nighttrain.errors import InputError
from nighttrain.ingest.sources import Catalog, scan
from nighttrain.ingest.sources.sense import STATE_LABELS, STATE_SPLITS
from nighttrain.train.checkpoints.manifest import Manifest

ROWS_PER_TRAINER = 2  # batch norm needs as many


def plan_data(settings: RunSettings, stages: set[str], cluster: ClusterPlan, scored: Manifest | None) -> Catalog:
    """`scored` is the checkpoint that the run scores without having trained it."""
    data, layout = settings.data, cluster.layout
    catalog = scan(data, generated_in=None if cluster.is_on_this_machine else settings.storage.location / "generated")
    for split in catalog.splits.values() if not cluster.is_on_this_machine else []:  # a table may name local files
        refuse_unshared(cluster, {"data.path": pc.min(split["path"]).as_py()})
    if "train" not in catalog.splits and stages != {"validate"}:
        raise InputError(
            f"data.path: {catalog.path} has no train split, only {' and '.join(catalog.splits)}. "
            "Say what to train on with data.train, and what to validate on with data.val."
        )
    if stages & {"train", "validate"}:
        catalog = catalog.with_validation(data.holdout, data.seed)
    if scored and catalog.held_out and scored.data.get("path") == data.path:
        hold_out = data.model_dump(mode="json", include={"train", "val", "holdout", "seed"})
        if any(key not in scored.data or scored.data[key] != value for key, value in hold_out.items()):
            raise InputError(
                f"The checkpoint was trained on {catalog.path} with another hold-out, so it has seen the rows that "
                f"would score it. Use its data.seed and data.holdout, or rows that it has not seen. {STATE_SPLITS}"
            )
    if stages == {"validate"}:
        return catalog
    rows, needed = catalog.splits["train"].num_rows, layout.trainers * (ROWS_PER_TRAINER if "train" in stages else 1)
    if rows < needed:
        raise InputError(
            f"data.path: {catalog.path} has {rows} training rows, too few for {layout.trainers} trainers, "
            f"which need {needed}. Add images, or lower train.workers."
        )
    if "ingest" in stages and settings.ingest.rows_for(layout) < layout.trainers:
        raise InputError(f"ingest.rows is {settings.ingest.rows}, too few for {layout.trainers} trainers. Raise it.")
    if "sizing" in stages and settings.ingest.node_rows_per_s and catalog.source.embedded:
        raise InputError(
            f"data.path: {catalog.path} is Parquet, whose few readers do not grow with the nodes, so sizing cannot "
            "emulate its storage. Rehearse on image files, or set ingest.node_rows_per_s=null."
        )
    if "train" in stages and len(catalog.classes) < 2:
        raise InputError(
            f"data.path: {catalog.path} has one class, {catalog.classes[0]}; training needs two or more. {STATE_LABELS}"
        )
    return catalog
