import pytest

from benchmarks.harness import local_cluster
from nighttrain.storage import Location
from tests.support.data import write_folders


@pytest.mark.slow
@pytest.mark.extended
def test_a_narrow_link_between_nodes_is_named_as_transfer(tmp_path, monkeypatch):
    for setting in ("RAY_object_manager_default_chunk_size", "RAY_object_manager_max_bytes_in_flight"):
        monkeypatch.setenv(setting, "4096")  # one small chunk at a time
    photos = write_folders(Location(uri=str(tmp_path)), train=30)
    settings = {"data.path": photos.uri, "ingest.placement": "data-nodes", "ingest.rows": 1024, "ingest.repeats": 1}
    with local_cluster("ingest/fixed", settings) as cluster:
        result = cluster.new_run().ingest()
    assert (result.status, result.details["bottleneck"]) == ("completed", "transfer"), result
