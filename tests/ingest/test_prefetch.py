import numpy as np
import pytest
import torch

from nighttrain.ingest.batches import batches
from nighttrain.ingest.block import ROW, Block
from nighttrain.ingest.decode.tensors import Normalizer
from nighttrain.ingest.prefetch import copy_stream
from tests.support import simulated_gpu

GPU = torch.device("cuda", 2)


@pytest.fixture(autouse=True)
def gpus():
    with simulated_gpu.simulated_gpus() as patch:
        yield patch
    copy_stream.cache_clear()


def block(rows=12):
    ids = np.zeros(rows, ROW)
    ids["label"] = range(rows)
    return Block(ids, np.random.default_rng(0).integers(0, 256, (rows, 8, 8, 3), np.uint8))


@pytest.mark.parametrize("device", [GPU, torch.device("cuda")])
def test_steps_that_are_still_queued_get_their_own_batches(device):
    torch.cuda.set_device(GPU)
    seen = [(batch.images.clone(), batch.labels.clone()) for batch in batches([block()], device, 2)]
    assert {tensor.device for pair in seen for tensor in pair} == {GPU}
    assert [label for _, labels in seen for label in labels.tolist()] == list(range(12))
    torch.testing.assert_close(torch.cat([images.cpu() for images, _ in seen]), Normalizer("cpu")(block().images))


def test_batches_travel_from_pinned_memory_beside_the_steps_stream(gpus):
    copies, real_copy = [], simulated_gpu._copy

    def copy(into, source, non_blocking=False):
        copies.append((source.is_pinned(), non_blocking, torch.cuda.current_stream(into.device)))
        return real_copy(into, source, non_blocking)

    gpus.setattr(simulated_gpu, "_copy", copy)
    step = torch.cuda.current_stream(GPU)
    step.enqueue(lambda: pytest.fail("the loader waited for the step"))
    assert len(list(batches([block()], GPU, 4))) == 3
    assert copies == [(True, True, copy_stream(GPU))] * 6
