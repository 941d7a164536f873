import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from nighttrain.cluster import machine
from nighttrain.cluster.files import read_cluster_file
from nighttrain.cluster.layout import Needs, plan_layout
from nighttrain.configs.describe import cluster_facts
from nighttrain.configs.loader import Request
from nighttrain.configs.model import RunSettings
from nighttrain.configs.plan import make_plan
from nighttrain.configs.preset import cluster_path
from nighttrain.errors import InputError
from nighttrain.results.series import conditions_id
from nighttrain.storage import Location
from tests.support.records import a_record, store

ASKED = {"cluster.logical_gpus": True}
FOUR_GPUS = "seq 0 3"


@pytest.fixture
def plan(tmp_path):
    def make(name="p2p/signal", overrides=(), file=""):
        (tmp_path / "nighttrain.yaml").write_text(f"storage.uri: store\ndata.generated_rows: 8\n{file}")
        return make_plan(Request(name, tmp_path, overrides={"p2p.transports": "gloo", **dict(overrides)}))

    return make


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Installs an nvidia-smi that runs the given shell command."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(command):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{command}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


@pytest.fixture
def ran(tmp_path):
    def remember(night, **facts):
        record = a_record(night, name="p2p/signal", stages=["signal"]).model_copy(update=facts)
        return store(record, Location(uri=str(tmp_path / "store")))

    return remember


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo 'Driver/library version mismatch'; exit 18", "version mismatch"),
        ("echo 'No devices were found'", "No devices"),
        ("exit 9", "exit status 9"),
        ("true", "lists no GPU"),
    ],
)
def test_a_driver_that_fails_is_refused_unless_emulation_is_asked_for(plan, driver, command, cause):
    driver(command)
    with pytest.raises(InputError, match=f"nvidia-smi is installed, but fails: .*{cause}.*cluster.logical_gpus=true"):
        plan()
    assert plan(overrides=ASKED).layout.emulated


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_driver_that_hangs_is_refused(plan, driver, monkeypatch):
    driver("exec sleep 60")
    monkeypatch.setattr(machine, "DRIVER_TIMEOUT_S", 0.1)
    with pytest.raises(InputError, match="no answer within"):
        plan()


@pytest.mark.parametrize(
    ("visible", "usable"), [("2, 0", ["2", "0"]), ("0,-1,1", ["0"]), ("1,1", ["1"]), ("GPU-1a2b", ["GPU-1a2b"])]
)
def test_only_the_gpus_that_cuda_would_see_are_used(driver, monkeypatch, visible, usable):
    driver("seq 0 2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.gpu_ids() == usable


def test_after_real_gpus_emulation_has_to_be_asked_for(plan, driver, ran, monkeypatch):
    driver(FOUR_GPUS)
    real = ran(0, emulated=False)
    assert not plan().layout.emulated
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert plan(overrides=ASKED).layout.emulated
    assert plan("p2p/sendrecv").layout.emulated
    ran(1, emulated=True, settings={"cluster": {"logical_gpus": True}})  # asking once does not ask for ever
    with pytest.raises(InputError, match=f"real GPUs in run {real.run_id}.*cluster.logical_gpus=true"):
        plan()


def test_a_refused_run_does_not_count_as_one_on_real_gpus(plan, ran, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    ran(0, emulated=True)
    ran(1, emulated=False, cluster={})
    assert plan().layout.emulated


def cluster_file(folder: Path, least_data_nodes):
    (folder / "ours.yaml").write_text(
        "worker_nodes:\n- {name: gpus, instance_type: g5.12xlarge, min_nodes: 1, max_nodes: 1}\n"
        f"- {{name: cpus, instance_type: m5.large, min_nodes: {least_data_nodes}, max_nodes: 2}}"
    )
    return "cluster.file: ours.yaml\n"


@pytest.mark.parametrize(
    ("name", "least", "groups"),
    [("ingest/fixed", 2, "gpus cpus"), ("ingest/autoscaling", 0, "gpus cpus"), ("ingest/gpu-only", 2, "gpus")],
)
def test_the_ingest_deployments_measure_the_top_level_file(plan, tmp_path, name, least, groups):
    layout = plan(name, file=cluster_file(tmp_path, least)).layout
    assert [group.name for group in layout.groups] == groups.split()


@pytest.mark.parametrize(("name", "least"), [("ingest/fixed", 0), ("ingest/autoscaling", 2)])
def test_a_file_of_another_shape_is_refused_unless_given_for_that_deployment(plan, tmp_path, name, least):
    top = cluster_file(tmp_path, least)
    with pytest.raises(InputError, match=f"{name} measures .* Set cluster.file in the section {name}"):
        plan(name, file=top)
    assert plan(name, file=f"{top}{name}:\n  {top}").layout.train_group.name == "gpus"
    assert plan(name, {"cluster.file": "ours.yaml"}, top).layout.train_group.name == "gpus"


@pytest.mark.parametrize(
    ("name", "gpus", "shares"),
    [
        ("p2p/signal", 2, {"train": 2}),
        ("p2p/signal", 8, {"train": 8}),
        ("p2p/signal", 1, {"train": 1}),
        ("ingest/fixed", 2, {"train": 2, "data": 0}),
        ("train/async", 2, {"train": 2, "data": 0, "validate": 0}),
        ("train/async", 4, {"train": 3, "data": 0, "validate": 1}),
    ],
)
def test_a_workstation_uses_its_gpus_for_the_roles_that_the_run_needs(plan, driver, name, gpus, shares):
    driver(f"seq 0 {gpus - 1}")
    cluster = plan(name, {"train.model": "small", "data.generated_rows": 32}).cluster
    assert not cluster.layout.emulated
    assert {group.role: group.max_gpus for group in cluster.layout.groups} == shares
    assert ("No GPU is left for validators, so its work runs on CPUs." in cluster.notes) == (
        shares.get("validate") == 0
    )


@pytest.mark.parametrize(("trainer_nodes", "roles"), [(2, "train"), (1, "train data validate")])
def test_a_cluster_has_only_the_roles_that_are_needed_and_keeps_its_series(trainer_nodes, roles):
    def planned(needs):
        shape = read_cluster_file(cluster_path("nightly"), {})
        shape.groups[0].min_nodes = shape.groups[0].max_nodes = trainer_nodes
        layout = plan_layout(shape, needs, "it", None)
        record = a_record()
        record.cluster = cluster_facts(
            SimpleNamespace(settings=RunSettings(), layout=layout, cluster=SimpleNamespace(file=None))
        )
        return [group.role for group in layout.groups], conditions_id(record, "signal")

    assert planned(Needs(roles={"train"}, has_links=True)) == (roles.split(), planned(Needs())[1])
