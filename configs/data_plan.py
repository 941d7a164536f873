"""The data that a run reads, or the reason why it cannot."""

import pyarrow.compute as pc

from nighttrain.cluster.plan import ClusterPlan, refuse_unshared
from nighttrain.configs.model import RunSettings
from nighttrain.errors import InputError
from nighttrain.ingest.sources import Catalog, scan

ROWS_PER_TRAINER = 2  # batch norm needs as many


def plan_data(settings: RunSettings, stages: set[str], cluster: ClusterPlan) -> Catalog:
    data, layout = settings.data, cluster.layout
    catalog = scan(data, generated_in=None if cluster.is_on_this_machine else settings.storage.location / "generated")
    for split in catalog.splits.values() if not cluster.is_on_this_machine else []:  # a table may name local files
        refuse_unshared(cluster, {"data.path": pc.min(split["path"]).as_py()})
    if "validate" in stages:
        catalog = catalog.with_validation(data.holdout, data.seed)
    rows, needed = catalog.splits["train"].num_rows, layout.trainers * (ROWS_PER_TRAINER if "train" in stages else 1)
    if stages != {"validate"} and rows < needed:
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
        raise InputError(f"data.path: {catalog.path} has one class, {catalog.classes[0]}; training needs two or more.")
    return catalog
