import pytest

from nighttrain.cluster.jobs.nodes import check_placement
from tests.support.data import layout_of


@pytest.mark.parametrize(
    ("observed", "passed", "detail"),
    [
        ({"validators": 1}, True, "ran on validators (1 node, A10G)"),
        ({"validators": 1, "data": 2}, False, "ran on data (2 nodes), validators (1 node, A10G); expected validators"),
        ({}, False, "ran on no node; expected validators"),
    ],
)
def test_work_must_be_seen_on_its_own_group_and_on_no_other(observed, passed, detail):
    check = check_placement("validation", observed, layout_of("nightly").with_role("validate"))
    assert (check.passed, check.detail) == (passed, detail)
