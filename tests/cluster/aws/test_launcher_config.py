"""What Ray's launcher is given. The user data is only ever read here, and never run."""

import base64
import email
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

import nighttrain
from nighttrain.cluster.providers.aws.launch import Launch
from nighttrain.cluster.providers.aws.node_setup import node_files
from nighttrain.cluster.providers.aws.state import AwsCluster
from nighttrain.cluster.requirements import pinned_requirements
from nighttrain.cluster.settings import SHIPPED_CLUSTERS
from tests.cluster.aws.plans import SMALL, check

SOURCE = Path(nighttrain.__file__).parent
LAUNCHER_FILE = """
cluster_name: theirs
max_workers: 3
idle_timeout_minutes: 2
provider: {{type: aws, region: us-west-2, cache_stopped_nodes: true}}
docker: {{image: their-image, container_name: theirs}}
file_mounts: {{/their-data: /etc}}
setup_commands: [their-command]
head_node_type: head
available_node_types:
  head:
    node_config: &common
      InstanceType: g4dn.xlarge
      ImageId: {cloud.image}
      SubnetIds: [{cloud.subnet_in_d}, {cloud.subnet}]
      SecurityGroupIds: [{cloud.security_group}]
      IamInstanceProfile: {{Name: head}}
      DisableApiTermination: true
      InstanceInitiatedShutdownBehavior: stop
      InstanceMarketOptions: {{MarketType: spot, SpotOptions: {{SpotInstanceType: persistent, MaxPrice: "2"}}}}
      BlockDeviceMappings:
        - {{DeviceName: /dev/sda1, Ebs: {{VolumeSize: 300, DeleteOnTermination: false}}}}
        - {{DeviceName: /dev/sdf, Ebs: {{VolumeSize: 500, DeleteOnTermination: false}}}}
      TagSpecifications:
        - ResourceType: instance
          Tags: [{{Key: team, Value: ml}}, {{Key: ray-node-type, Value: x}}, {{Key: "nighttrain:cluster", Value: x}}]
      UserData: "#cloud-config\\nruncmd: [écho]"
  gpu: {{node_config: *common, min_workers: 1, max_workers: 3, resources: {{half: 0.5}}}}
  cpu: {{node_config: {{<<: *common, InstanceType: m5.large}}, max_workers: 3}}
"""
UNSET = {"region": None, "subnets": [], "security_groups": [], "image": None, "instance_profile": None}


@pytest.fixture
def generate(lease):
    def generate(plan):
        """With Ray's defaults filled in, and valid by Ray's own schema."""
        AwsCluster(lease.cluster_id).remove()
        config = prepare_config(json.loads(Launch(lease, plan, 60)._prepare().read_text()))
        validate_config(config)
        return config

    return generate


def node_configs(config):
    return [node_type["node_config"] for node_type in config["available_node_types"].values()]


def tags(node_config, kind="instance"):
    (found,) = [one["Tags"] for one in node_config["TagSpecifications"] if one["ResourceType"] == kind]
    return {tag["Key"]: tag["Value"] for tag in found}


@pytest.mark.parametrize("name", SHIPPED_CLUSTERS)
def test_each_shipped_cluster_becomes_a_valid_config(generate, plan, name):
    one = plan((SOURCE / f"configs/clusters/{name}.yaml").read_text())
    head, *workers = generate(one)["available_node_types"].values()
    assert head["resources"] == {"CPU": 0, "GPU": 0}
    for group, worker in zip(one.layout.groups, workers, strict=True):
        assert (worker["min_workers"], worker["max_workers"]) == (group.min_nodes, group.max_nodes)
        assert (worker["resources"]["CPU"], worker["resources"]["GPU"]) == (group.cpus_per_node, group.gpus_per_node)
        assert worker["node_config"]["InstanceType"] == group.instance_type
        assert one.layout.group_of(worker["labels"]) == group


def test_a_legacy_anyscale_file_brings_its_region_spot_and_tags(generate, plan):
    text = """
    region: us-west-2
    head_node_type: {instance_type: m5.large}
    worker_node_types: [{name: w, instance_type: g5.xlarge, max_workers: 2, use_spot: true}]
    aws: {TagSpecifications: [{ResourceType: instance, Tags: [{Key: ttl-hours, Value: "24"}]}]}
    """
    head, worker = node_configs(generate(plan(text, region=None)))
    assert ("InstanceMarketOptions" in head, "InstanceMarketOptions" in worker) == (False, True)
    assert tags(worker)["ttl-hours"] == "24"


def test_a_launcher_file_needs_no_settings_and_cannot_cause_a_leak(generate, plan, cloud, lease):
    one = plan(LAUNCHER_FILE.format(cloud=cloud), **UNSET)
    check(one)
    config = generate(one)
    assert (config["max_workers"], config["idle_timeout_minutes"]) == (3, 2)
    assert config["provider"]["cache_stopped_nodes"] is False
    assert "their" not in json.dumps(config)
    head, gpu, cpu = node_configs(config)
    assert (gpu["SubnetIds"], cpu["SubnetIds"]) == ([cloud.subnet], [cloud.subnet_in_d, cloud.subnet])
    assert "InstanceMarketOptions" not in head
    assert gpu["InstanceMarketOptions"]["SpotOptions"] == {
        "MaxPrice": "2",
        "SpotInstanceType": "one-time",
        "InstanceInterruptionBehavior": "terminate",
    }
    ours = {
        "nighttrain:installation": lease.installation,
        "nighttrain:cluster": lease.cluster_id,
        "nighttrain:run": "run-1",
        "nighttrain:expires": f"{lease.expires_at:%Y-%m-%dT%H:%M:%SZ}",
    }
    for node in (head, gpu, cpu):
        assert (tags(node), tags(node, "volume")) == ({"team": "ml", **ours}, ours)
        assert node["InstanceInitiatedShutdownBehavior"] == "terminate"
        assert "DisableApiTermination" not in node
        assert [disk["Ebs"] for disk in node["BlockDeviceMappings"]] == [
            {"VolumeSize": 300, "DeleteOnTermination": True},
            {"VolumeSize": 500, "DeleteOnTermination": True},
        ]
        first, second = [part.get_payload(decode=True) for part in email.message_from_string(node["UserData"]).walk()][
            1:
        ]
        assert b"shutdown" in first
        assert second.decode() == "#cloud-config\nruncmd: [écho]"
        assert f"nighttrain-cluster-{lease.cluster_id}" in node["UserData"]  # unencoded, for the script's guard


def test_settings_override_the_file(generate, plan, cloud):
    worker_profile = "arn:aws:iam::123456789012:instance-profile/worker"
    overrides = {"worker_instance_profile": worker_profile, "head_type": "m5.large", "disk_gb": 99, "spot": False}
    head, gpu, _ = node_configs(generate(plan(LAUNCHER_FILE.format(cloud=cloud), tags={"team": "b"}, **overrides)))
    assert (head["IamInstanceProfile"], gpu["IamInstanceProfile"]) == ({"Name": "head"}, {"Arn": worker_profile})
    assert (head["InstanceType"], gpu["InstanceType"]) == ("m5.large", "g4dn.xlarge")
    assert gpu["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == 99
    assert tags(gpu)["team"] == "b"
    assert "InstanceMarketOptions" not in gpu


def test_a_launch_template_and_its_network_cards_are_copied_in(generate, plan, cloud):
    data = {
        "ImageId": cloud.image,
        "UserData": base64.b64encode(b"#!/bin/sh\ntrue").decode(),
        "NetworkInterfaces": [{"DeviceIndex": 0, "SubnetId": cloud.subnet, "Groups": [cloud.security_group]}],
    }
    cloud.ec2.create_launch_template(LaunchTemplateName="nodes", LaunchTemplateData=data)
    text = SMALL + "advanced_instance_config: {LaunchTemplate: {LaunchTemplateName: nodes, Version: 1}}"
    one = plan(text, image=None, subnets=[], security_groups=[])
    check(one)
    head = node_configs(generate(one))[0]
    assert not head.keys() & {"LaunchTemplate", "SubnetIds", "SecurityGroupIds"}
    assert head["NetworkInterfaces"] == [data["NetworkInterfaces"][0] | {"DeleteOnTermination": True}]
    theirs = email.message_from_string(head["UserData"]).get_payload(1)
    assert theirs.get_payload(decode=True) == b"#!/bin/sh\ntrue"


def test_the_timer_is_guarded_set_before_the_key_and_nowhere_but_in_user_data(generate, plan, lease):
    config = generate(plan())
    (script,) = {node.pop("UserData") for node in node_configs(config)}
    timer = script.partition("<<'END'\n")[2].partition("\nEND\n")[0]
    for text in (script, timer):
        subprocess.run(["sh", "-n"], input=text, text=True, check=True)  # parses it, and runs nothing
        first = next(line for line in text.splitlines() if not line.startswith(("#", "set ")))
        assert first.startswith(f"grep -qs 'nighttrain-cluster-{lease.cluster_id}' /var/lib/cloud/instance/user-data")
        assert "|| exit" in first
    assert f"({int(lease.expires_at.timestamp()) + 1} - $(date +%s)" in timer
    assert script.index('\n"$timer"\n') < script.index("ssh-ed25519")
    assert "shutdown -h" not in json.dumps(config) + str(node_files([], []))
    assert [file.name for file in SOURCE.rglob("*.py") if "shutdown -h" in file.read_text()] == ["user_data.py"]


def test_none_of_rays_default_commands_survives(generate, plan):
    commands = json.dumps({key: value for key, value in generate(plan()).items() if key.endswith("_commands")})
    assert not any(unwanted in commands for unwanted in ("stop", "pip", "0.0.0.0"))


def test_nodes_get_this_machines_versions_and_never_nighttrain_by_name():
    lines = pinned_requirements(["timm>=1", "Nighttrain[hub]"])
    assert f"ray[data,default,train]=={importlib.metadata.version('ray')}" in lines
    assert lines[-1] == "timm>=1"
    assert all("==" in line and "+" not in line for line in lines[:-1])
    assert not any(line.lower().startswith(("nighttrain", "prefect")) for line in lines)
    setup = node_files(["export A=1"], [])["setup.sh"]
    subprocess.run(["sh", "-n"], input=setup, text=True, check=True)
    assert setup.index("export A=1") < setup.index(f"--python 3.{sys.version_info.minor} ")


def test_nodes_prefer_this_machines_version_of_every_package(monkeypatch):
    here = {"torch": "2.16.0+cpu", "urllib3": "2.5.0", "python-apt": "2.4.0ubuntu1"}
    monkeypatch.setattr("nighttrain.cluster.providers.aws.node_setup.installed_packages", lambda: here)
    assert node_files([], [])["versions.txt"] == "torch==2.16.0\nurllib3==2.5.0\n"
