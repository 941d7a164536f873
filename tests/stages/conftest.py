"""These tests share one cluster of the nightly's shape, with three trainers and a validation group from zero."""

import pytest

from benchmarks.harness import local_cluster
from nighttrain.storage import Location
from tests.support.data import write_folders

CLUSTER = """
head_node: {instance_type: m5.xlarge}
worker_nodes:
  - {name: trainers, instance_type: p4d.24xlarge, min_nodes: 1, max_nodes: 1}
  - {name: data, instance_type: r6i.4xlarge, min_nodes: 1, max_nodes: 1}
  - {name: validators, instance_type: g5.4xlarge, min_nodes: 0, max_nodes: 1}
"""


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    return write_folders(Location(uri=str(tmp_path_factory.mktemp("photos"))), train=100, val=37)


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, photos):
    file = tmp_path_factory.mktemp("cluster") / "cluster.yaml"
    file.write_text(CLUSTER)
    # Three ranks, because the sum of two gradients is the same in any order, and would hide a changed one.
    settings = {"cluster.file": str(file), "data.path": photos.uri, "train.workers": 3, "ingest.reference_share": 0}
    with local_cluster("nightly", settings) as running:
        yield running
