"""A Ray newer than the tested ones is tried, unless it has moved something that we use."""

import re

import pytest

from nighttrain.cluster import ray_versions
from nighttrain.cluster.jobs import probe
from nighttrain.cluster.jobs.inspection import check_nodes
from nighttrain.cluster.ray_versions import FOR_A_REHEARSAL, FOR_AWS, FOR_JOBS, TESTED
from nighttrain.cluster.requirements import node_requirements
from nighttrain.configs.describe import describe_plan
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InputError
from tests.support.docs import ROOT
from tests.support.wheels import write_wheel

PRIVATE = (*FOR_JOBS, *FOR_A_REHEARSAL, *FOR_AWS)


@pytest.fixture
def newer(monkeypatch):
    monkeypatch.setattr(ray_versions, "package_version", lambda name: "3.0.0.dev0")


def test_every_private_name_that_we_import_is_listed_and_exists(newer):
    source = "".join(file.read_text() for file in (ROOT / "nighttrain").rglob("*.py"))
    imports = re.findall(r"^from (ray\S*\._\S+) import (.+)", source, re.MULTILINE)
    used = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    assert len(used) > 5
    assert [name for name in used if not any(one.replace(":", ".").startswith(name) for one in PRIVATE)] == []
    assert ray_versions.moved(PRIVATE) == []


def test_the_declared_range_starts_at_the_oldest_tested_release_and_has_no_end():
    [ray] = [one for one in node_requirements() if one.name == "ray"]
    assert str(ray.specifier) == f">={TESTED[0]}"


def test_a_newer_ray_is_tried_with_a_note_and_refused_by_what_has_moved(newer, tmp_path, monkeypatch):
    plan = make_plan(Request("p2p/signal", tmp_path))
    assert f"  Ray 3.0.0.dev0 is newer than {TESTED[-1]}, the last that has been tested." in describe_plan(plan)

    monkeypatch.delattr("ray._private.utils.write_ray_address")
    with pytest.raises(InputError, match=r"Ray 3\.0\.0\.dev0 has moved ray\._private\.utils:write_ray_address,"):
        make_plan(Request("p2p/signal", tmp_path))

    monkeypatch.delattr("ray._private.internal_api.get_memory_info_reply")
    head = {"labels": {}, "is_head": True, **probe.describe(["ray"])}
    with pytest.raises(InputError, match=r"has moved ray\._private\.internal_api:get_memory_info_reply.*on the head"):
        check_nodes([head], plan.cluster, [])


def test_a_ray_that_is_installed_for_a_rehearsal_is_tried_in_its_own_environment(tmp_path):
    hollow = write_wheel(tmp_path / "wheels", "ray", "3.0")
    with pytest.raises(InputError, match=r"Ray 3\.0 has moved ray\._private\.node:Node.*get_state_from_address,"):
        make_plan(Request("p2p/signal", tmp_path, overrides={"code.packages": [hollow]}))


@pytest.mark.parametrize(("version", "forks"), [("2.60.1", False), ("2.61.0", True)])
def test_a_rehearsal_forks_no_worker_of_an_older_ray(tmp_path, monkeypatch, version, forks):
    monkeypatch.setattr("nighttrain.cluster.machine.package_version", lambda name: version)
    assert make_plan(Request("p2p/signal", tmp_path)).cluster.may_preload == forks
