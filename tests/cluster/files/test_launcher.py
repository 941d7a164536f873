import importlib.util
from pathlib import Path

import pytest

from nighttrain.cluster.files import read_cluster_file


def test_aws(read):
    file = read("""
        cluster_name: vision
        max_workers: 5
        idle_timeout_minutes: 1.5
        provider: {type: aws, region: us-east-1, availability_zone: "us-east-1a, us-east-1b", use_internal_ips: true}
        setup_commands: ["docker ps --format '{{.Names}}'", "echo ${#PATH}"]
        head_node_type: head
        available_node_types:
          head: {resources: {CPU: 0}, node_config: &base {InstanceType: m5.large, ImageId: ami-1}}
          cpu: {resources: {}, node_config: {<<: *base, InstanceMarketOptions: {MarketType: spot}}}
          gpu:
            min_workers: 1
            max_workers: 2
            resources: {GPU: 4, "accelerator_type:A100-40G": 1}
            node_config: {<<: *base, InstanceType: p4d.24xlarge}
    """)
    cpu, gpu = file.groups
    assert (file.format, file.cloud, file.region, file.idle_timeout_s) == ("ray-launcher", "aws", "us-east-1", 90)
    assert (file.zones, file.max_workers) == (["us-east-1a", "us-east-1b"], 5)
    assert file.head.instance_type == "m5.large"
    assert (cpu.describe(), cpu.role, cpu.spot) == ("0–5 × (2 CPU)", "data", True)
    assert (gpu.describe(), gpu.role, gpu.spot) == ("1–2 × (96 CPU, 4 A100-40G)", "train", False)
    assert gpu.node_config == {"InstanceType": "p4d.24xlarge", "ImageId": "ami-1"}
    assert file.ignored_keys == ["cluster_name", "setup_commands", "provider.use_internal_ips"]


@pytest.mark.parametrize("scheduling", ["[{preemptible: true}]", "{provisioningModel: SPOT}"])
def test_gcp(read, scheduling):
    file = read(f"""
        provider: {{type: GCP}}
        head_node_type: head
        available_node_types:
          head:
            node_config: {{machineType: e2-medium}}
          gpu:
            node_config:
              machineType: zones/us-west1-b/machineTypes/n1-highmem-16
              scheduling: {scheduling}
              guestAccelerators:
                - acceleratorType: projects/{{{{project}}}}/zones/us-west1-b/acceleratorTypes/nvidia-tesla-v100
                  acceleratorCount: 2
    """)
    assert file.cloud == "gcp"
    assert [(group.describe(), group.spot) for group in file.groups] == [("0–2 × (16 CPU, 2 V100)", True)]


def test_the_head_type_is_also_a_group_if_it_has_workers(read):
    node = {"node_config": {"InstanceType": "g5.xlarge"}, "max_workers": 3}
    file = read({"provider": {"type": "aws"}, "head_node_type": "all", "available_node_types": {"all": node}})
    assert [(group.name, group.max_nodes) for group in file.groups] == [("all", 3)]
    assert "would launch at most 2" in file.notes[0]


def test_a_file_from_before_node_types(read):
    file = read("""
        provider: {type: aws}
        min_workers: 1
        max_workers: 4
        head_node: {InstanceType: m5.xlarge}
        worker_nodes: {InstanceType: p3.8xlarge}
    """)
    assert (file.head.instance_type, file.groups[0].describe()) == ("m5.xlarge", "1–4 × (32 CPU, 4 V100)")


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_minimal_file_has_the_shape_of_rays_defaults(read, cloud):
    ray = Path(importlib.util.find_spec("ray").origin).parent
    defaults = read_cluster_file(ray / "autoscaler" / cloud / "defaults.yaml")
    minimal = read({"provider": {"type": cloud}})
    assert minimal.head.instance_type == defaults.head.instance_type
    assert [(g.name, g.instance_type, g.describe()) for g in minimal.groups] == [
        (g.name, g.instance_type, g.describe()) for g in defaults.groups
    ]


def test_trainers_get_only_the_room_that_other_minimums_leave(read):
    file = read("""
        max_workers: 4
        provider: {type: aws}
        head_node_type: head
        available_node_types:
          head: {node_config: {InstanceType: m5.large}}
          cpu: {min_workers: 2, node_config: {InstanceType: m5.large}}
          gpu: {node_config: {InstanceType: g4dn.xlarge}}
    """)
    assert [group.max_nodes for group in file.groups] == [4, 2]


@pytest.mark.parametrize(("cloud", "head"), [("aws", "ray.head.default"), ("gcp", "ray_head_default")])
def test_the_head_has_rays_default_name_unless_the_file_gives_one(read, cloud, head):
    types = {"workers": {"resources": {"CPU": 2}}, head: {"node_config": {"InstanceType": "m5.large"}}}
    file = read({"provider": {"type": cloud}, "available_node_types": types})
    assert (file.head.instance_type, [group.name for group in file.groups]) == ("m5.large", ["workers"])


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ({"resources": {"CPU": 120, "TPU": 4}, "node_config": {"acceleratorType": "v4-8"}}, "TPU"),
        ({"node_config": {"acceleratorType": "v2-8"}}, "TPU"),
        ({"resources": {"neuron_cores": 2}, "node_config": {"InstanceType": "inf2.xlarge"}}, "neuron_cores"),
    ],
)
def test_other_accelerators_are_said_to_get_no_work(read, node, kind):
    types = {"ray.head.default": {"resources": {"CPU": 2}}, "slice": node}
    file = read({"provider": {"type": "aws"}, "available_node_types": types})
    assert file.groups[0].instance_type in node["node_config"].values()
    assert f"The {kind} accelerators of slice get no work" in file.notes[-1]


def test_yes_and_no_reach_the_cloud_as_ray_would_send_them(read):
    file = read("provider: {type: aws}\nhead_node: {InstanceType: m5.large, EbsOptimized: yes, KeyName: 'no'}")
    assert file.head.node_config == {"InstanceType": "m5.large", "EbsOptimized": True, "KeyName": "no"}
