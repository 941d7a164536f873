from importlib.resources import files

import pytest

from nighttrain.cluster.files import read_cluster_file


def shape(file):
    return [(g.name, g.min_nodes, g.max_nodes, g.cpus_per_node, g.gpus_per_node, g.accelerator) for g in file.groups]


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("nightly", ["train", "data", "validate"]),
        ("fixed", ["train", "data"]),
        ("autoscaling", ["train", "data"]),
        ("gpu-only", ["train"]),
    ],
)
def test_shipped_files_hold_no_surprise(name, roles):
    file = read_cluster_file(files("nighttrain") / "configs" / "clusters" / f"{name}.yaml")
    assert [group.role for group in file.groups] == roles
    assert file.groups[0].max_gpus == 16
    assert file.ignored_keys == file.notes == []


def test_current_schema(read):
    file = read("""
        cloud: research
        zones: [eu-west-1a, eu-west-1b]
        advanced_instance_config: {ImageId: ami-1}
        min_resources: {CPU: 1}
        head_node: {instance_type: g5.2xlarge, resources: {CPU: 0}}
        worker_nodes:
          - name: big
            instance_type: g6e.12xlarge
            min_nodes: 1
            max_nodes: 3
            market_type: PREFER_SPOT
            labels: {team: vision, rack: 7, shared: true, note: ""}
            advanced_instance_config: {ImageId: ami-2}
            flags: {x: 1}
          - instance_type: c7i.8xlarge
            resources: {CPU: 30, decoder: 0.5, memory: 1000}
    """)
    big, small = file.groups
    assert (file.format, file.cloud, file.region) == ("anyscale", "aws", "eu-west-1")
    assert file.zones == ["eu-west-1a", "eu-west-1b"]
    assert shape(file) == [("big", 1, 3, 48, 4, "L40S"), ("c7i.8xlarge", 0, 10, 30, 0, None)]
    assert (big.spot, small.spot) == (True, False)
    assert big.selector == big.labels == {"team": "vision", "rack": "7", "shared": "true", "note": ""}
    assert [node.node_config["ImageId"] for node in (file.head, big, small)] == ["ami-1", "ami-2", "ami-1"]
    assert small.custom_resources == {"decoder": 0.5}
    assert file.ignored_keys == ["cloud", "min_resources", "worker_nodes.0.flags", "worker_nodes.1.resources.memory"]
    assert "may grow to 10 nodes" in file.notes[1]
    assert "The head has a GPU" in file.notes[0]


def test_legacy_schema(read):
    file = read("""
        region: us-east-2
        allowed_azs: [any]
        max_workers: 6
        aws: {KeyName: ours}
        head_node_type: {instance_type: m6i.large, resources: {cpu: 0, gpu: null}}
        worker_node_types:
          - {name: mock, instance_type: m6i.4xlarge, use_spot: true, resources: {custom_resources: {MOCK_GPU: 2}}}
          - {name: half, instance_type: g5.12xlarge, min_workers: 2, max_workers: 9, resources: {gpu: 2}}
    """)
    assert (file.format, file.region, file.zones, file.max_workers) == ("anyscale-legacy", "us-east-2", [], 6)
    assert shape(file) == [("mock", 0, 6, 16, 0, None), ("half", 2, 6, 48, 2, "A10G")]
    assert (file.groups[0].spot, file.groups[0].custom_resources) == (True, {"MOCK_GPU": 2})
    assert file.head.node_config == {"KeyName": "ours"}
    assert "max_workers limits the group half to 6 of its 9 nodes." in file.notes


def test_required_resources_stand_in_for_an_instance_type(read):
    file = read("""
        worker_nodes:
          - required_resources: {CPU: 7, GPU: 1, memory: 12Gi}
            required_labels: {ray.io/accelerator-type: T4}
          - {instance_type: custom, required_resources: {CPU: 4, GPU: 2, accelerator: nvidia-l4}}
          - required_resources: {CPU: 4}
    """)
    assert [row[3:] for row in shape(file)] == [(7, 1, "T4"), (4, 2, "L4"), (4, 0, None)]
    assert file.head.instance_type is None


def test_unnamed_groups_never_take_a_name_in_use(read):
    unnamed = {"instance_type": "m5.large"}
    file = read({"worker_nodes": [unnamed, unnamed, {**unnamed, "name": "m5.large-2"}]})
    assert [group.name for group in file.groups] == ["m5.large", "m5.large-3", "m5.large-2"]


def test_max_resources_limit_the_nodes(read):
    file = read({"max_resources": {"GPU": 9}, "worker_nodes": [{"instance_type": "g5.12xlarge", "max_nodes": 8}]})
    assert file.groups[0].max_gpus == 8


def test_workers_that_anyscale_would_choose_are_not_invented(read):
    file = read({"head_node": {"instance_type": "n2-standard-8"}, "auto_select_worker_config": True})
    assert (file.groups, file.cloud) == ([], "gcp")
    assert "choose workers by itself" in file.notes[0]


def test_anchors_and_merge_keys(read):
    file = read("""
        worker_node: &worker {instance_type: g5.xlarge, min_nodes: 1, max_nodes: 1}
        worker_nodes:
          - {<<: *worker, name: a}
          - {<<: *worker, name: b, max_nodes: 3}
    """)
    assert shape(file) == [("a", 1, 1, 4, 1, "A10G"), ("b", 1, 3, 4, 1, "A10G")]
    assert file.ignored_keys == ["worker_node"]


def test_a_config_inside_another_file(read):
    config = {"worker_nodes": [{"instance_type": "g5.xlarge"}]}
    job = read({"entrypoint": "python train.py", "compute_config": config})
    several = read({"configs": [config, {"worker_nodes": []}]})
    assert job.groups == several.groups == read(config).groups
    assert (job.ignored_keys, several.ignored_keys) == (["entrypoint"], ["configs.1"])
