from nighttrain.configs.loader import Request
from nighttrain.flows.night import Night
from nighttrain.results.claims import Claim


def test_a_nightly_that_its_check_refuses_still_lists_the_users_benchmarks_for_its_rerun(tmp_path):
    request = Request("nightly", tmp_path, overrides={"code.benchmarks": {"mine": "theirs:whereabouts"}})
    night = Night(request, Claim(flow_run_id="refused", flow_run_count=1, request={}))
    assert [stage.name for stage in night.record.stages][-2:] == ["signal", "mine"]
