import dataclasses

import pytest

from nighttrain.ingest.settings import IngestSettings
from tests.cluster.test_gpus import H100
from tests.support.data import layout_of


@pytest.mark.parametrize(
    ("found", "rows_per_s", "is_borrowed"),
    [(None, 920, False), ("NVIDIA H100 PCIe", 1786, False), ("NVIDIA H200", 1786, True), ("NVIDIA B200", 1786, True)],
)
def test_the_demand_follows_the_gpu_that_was_found_and_not_the_file(found, rows_per_s, is_borrowed):
    layout, gpu = layout_of("nightly"), found and dataclasses.replace(H100, name=found)
    accelerator = IngestSettings().accelerator_for(layout, gpu)
    assert (round(accelerator.rows_per_s), bool(accelerator.notes)) == (rows_per_s, is_borrowed)
    assert IngestSettings(accelerator_rows_per_s=5).accelerator_for(layout, gpu)[1:] == (5, ())
