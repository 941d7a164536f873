import pytest

from nighttrain.cluster import machine
from nighttrain.cluster.model import SUBCLUSTER_LABEL
from nighttrain.cluster.settings import SHIPPED_CLUSTERS
from nighttrain.errors import InputError
from nighttrain.p2p.placement import has_two_gpus, place_ranks
from tests.support.data import layout_of


@pytest.mark.parametrize("cores", [1, 2, 64])
@pytest.mark.parametrize("file", SHIPPED_CLUSTERS)
def test_every_shipped_file_fits_and_leaves_ray_data_a_cpu(file, cores):
    layout = layout_of(file, cores=cores)
    assert (layout.trainers, layout.train_group.max_gpus, layout.emulated) == (2, 2, True)
    assert 1 <= layout.loading_cpus <= cores + 2
    assert all(layout.group_of(group.labels) is group for group in layout.groups)
    assert len(place_ranks(layout, "sample")) >= 2


def test_an_autoscaling_group_still_starts_from_zero():
    [data] = layout_of("autoscaling").with_role("data")
    assert (data.min_nodes, data.max_nodes) == (0, 2)


@pytest.mark.parametrize(("placement", "loading"), [("anywhere", {"trainers", "data"}), ("data-nodes", {"data"})])
def test_the_placement_decides_which_nodes_share_ray_datas_label(placement, loading):
    layout = layout_of("nightly", placement)
    wanted = layout.data_selector[SUBCLUSTER_LABEL]
    assert {group.name for group in layout.groups if group.labels[SUBCLUSTER_LABEL] == wanted} == loading
    assert {group.name for group in layout.loading_groups} == loading


@pytest.mark.parametrize(("gpus", "trainers", "validating"), [(1, 1, 0), (2, 2, 0), (3, 2, 1), (8, 7, 1)])
def test_real_gpus_train_first_and_validation_takes_cpus_if_none_is_left(gpus, trainers, validating):
    layout = layout_of("nightly", gpus=gpus)
    assert (layout.trainers, layout.validation_group.max_gpus, layout.emulated) == (trainers, validating, False)
    on_gpus = [slot for slot in place_ranks(layout, "auto") if has_two_gpus(layout)]
    assert len(on_gpus) == (gpus if gpus > 1 else 0)
    assert len(place_ranks(layout, "auto")) >= 2


def test_more_trainers_than_real_gpus_are_emulated():
    assert layout_of("nightly", trainers=3, gpus=2).emulated


def test_more_trainers_than_the_machine_can_rehearse_are_refused():
    assert layout_of("nightly", trainers=4).train_group.max_gpus == 4
    with pytest.raises(InputError, match="at most 4 logical GPUs"):
        layout_of("nightly", trainers=5)


def test_a_data_group_without_cpus_is_passed_over_or_refused(tmp_path):
    (file := tmp_path / "cluster.yaml").write_text(
        "head_node: {instance_type: m5.large}\nworker_nodes:\n"
        "- {instance_type: g4dn.12xlarge, min_nodes: 1, max_nodes: 1}\n"
        "- {instance_type: m5.large, min_nodes: 1, max_nodes: 1, resources: {CPU: 0}}"
    )
    assert layout_of(file).placement == "anywhere"
    with pytest.raises(InputError, match="no data group with CPUs"):
        layout_of(file, "data-nodes")


@pytest.mark.parametrize(("gpus", "trainers"), [(5, 4), (7, 6), (8, 8)])
def test_gpus_that_do_not_divide_among_the_nodes_are_left_over(gpus, trainers):
    layout = layout_of("fixed", gpus=gpus)
    assert (layout.trainers, layout.emulated) == (trainers, False)


def test_a_containers_quota_counts_as_its_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CPU_QUOTA_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for quota, cores in {"150000 100000": 2, "max 100000": 64}.items():
        (tmp_path / "cpu.max").write_text(quota)
        assert machine.cores() == cores


def test_all_pairs_cover_every_node_that_an_autoscaling_group_trains_on():
    layout = layout_of("fixed").model_copy(update={"trainers": 16})
    layout.train_group.min_nodes, layout.train_group.max_nodes, layout.train_group.gpus_per_node = 0, 8, 4
    assert len({slot.name for slot in place_ranks(layout, "all")}) == 4
