import dataclasses

import pytest

from nighttrain.train.settings import ValidationSettings
from nighttrain.train.validation.gpu_type import check_gpu_type
from tests.cluster.test_gpus import H100
from tests.support.data import layout_of

A100 = "NVIDIA A100-SXM4-40GB"


@pytest.mark.parametrize(
    ("scored_on", "asked", "is_one_host", "problem"),
    [
        ("NVIDIA A10G", None, False, None),
        (A100, None, False, "the cluster file says that they differ (A100 and A10G)"),
        ("NVIDIA L4", "A10G", False, "validation.accelerator is A10G"),
        (A100, "A10G", True, None),
    ],
)
def test_validation_must_have_run_on_the_other_gpu_type(scored_on, asked, is_one_host, problem):
    gpu, settings = dataclasses.replace(H100, name=scored_on), ValidationSettings(accelerator=asked)
    check = check_gpu_type([gpu], A100, layout_of("nightly"), settings, is_one_host)
    assert check.passed == (problem is None)
    assert check.detail.startswith(f"scored on {scored_on}, trained on {A100}")
    assert (problem or "") in check.detail
