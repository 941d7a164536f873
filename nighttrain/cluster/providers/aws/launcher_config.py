"""The configuration that Ray's launcher gets, and passes on to the autoscaler on the head."""

import copy
import math
from typing import Any

from nighttrain.cluster.files import ClusterFile
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.aws import node_setup
from nighttrain.cluster.providers.aws.ec2 import tags_of
from nighttrain.cluster.providers.aws.node_types import HEAD, NodeType
from nighttrain.cluster.providers.aws.settings import RESERVED_TAGS, AwsSettings
from nighttrain.cluster.providers.aws.state import AwsCluster
from nighttrain.cluster.providers.aws.user_data import MAX_BYTES, user_data
from nighttrain.errors import InputError


def launcher_config(lease: Lease, plan: ClusterPlan, file: ClusterFile, nodes: list[NodeType]) -> dict[str, Any]:
    """Also writes the SSH key and the files that it names, in the cluster's folder."""
    aws, layout, state = plan.options, plan.layout, AwsCluster(lease.cluster_id)
    files = [state.write(*named) for named in node_setup.node_files(aws.setup_commands, plan.packages).items()]
    public_key = state.new_key()
    custom_resources = {  # Ray's schema wants integers
        group.name: {name: math.ceil(amount) for name, amount in group.custom_resources.items()}
        for group in file.groups
    }
    shapes = [
        {"resources": {"CPU": 0, "GPU": 0}, "min_workers": 0, "max_workers": 0},
        *(group.node_type(custom_resources[group.name]) for group in layout.groups),
    ]
    most = sum(group.max_nodes for group in layout.groups)
    proxy = {"ssh_proxy_command": aws.ssh_proxy_command} if aws.ssh_proxy_command else {}
    return {
        "cluster_name": f"nighttrain-{lease.cluster_id}",
        "max_workers": most if file.max_workers is None else min(most, file.max_workers),
        "idle_timeout_minutes": layout.idle_timeout_s / 60,
        "provider": {
            "type": "external",
            "module": f"{node_setup.PROVIDER_MODULE}.NodeProvider",
            "one_zone": {node.name: node.config["SubnetIds"] for node in nodes if node.stays_in_one_zone},
            "region": lease.place["region"],
            "use_internal_ips": aws.connect == "private",
            "cache_stopped_nodes": False,  # or idle workers would be stopped, and keep their disks
        },
        "auth": {"ssh_user": aws.ssh_user, "ssh_private_key": str(state.key_file), **proxy},
        "auth_mode": "token",
        "head_node_type": HEAD,
        "available_node_types": {
            node.name: {**shape, "node_config": launch_request(node, lease, aws, public_key)}
            for node, shape in zip(nodes, shapes, strict=True)
        },
        "file_mounts": {f"{node_setup.NODE_FOLDER}/{path.name}": str(path) for path in files},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        **node_setup.commands(lease.place["region"]),
    }


def launch_request(node: NodeType, lease: Lease, aws: AwsSettings, public_key: str) -> dict[str, Any]:
    """Whatever the file says: born with our tags, ends by itself, can be terminated, and leaves nothing behind."""
    config = copy.deepcopy(node.config)
    config["TagSpecifications"] = _tag_specifications(config.get("TagSpecifications", []), aws.tags | tags_of(lease))
    if node.name == HEAD:  # Ray's launcher looks for the head by the Name that it gave it
        of_instance = config["TagSpecifications"][0]
        of_instance["Tags"] = [tag for tag in of_instance["Tags"] if tag["Key"] != "Name"]
    config["UserData"] = user_data(lease.cluster_id, lease.expires_at, aws.ssh_user, public_key, config.get("UserData"))
    if len(config["UserData"].encode()) > MAX_BYTES:
        raise InputError(
            f"The UserData of {node.title} leaves no room for nighttrain's shutdown timer: "
            f"EC2 allows {MAX_BYTES >> 10} KiB in all. Move some of it to aws.setup_commands."
        )
    config["InstanceInitiatedShutdownBehavior"] = "terminate"
    config.pop("DisableApiTermination", None)
    config.pop("DisableApiStop", None)
    config.setdefault("MetadataOptions", {"HttpTokens": "required"})
    for disk in config["BlockDeviceMappings"]:
        if "Ebs" in disk:
            disk["Ebs"]["DeleteOnTermination"] = True
    if cards := config.pop("NetworkInterfaces", None):  # EC2 then takes subnets and groups only on the cards
        network = {"SubnetId": config.pop("SubnetIds")[0], "Groups": config.pop("SecurityGroupIds")}
        config["NetworkInterfaces"] = [{**network, **card, "DeleteOnTermination": True} for card in cards]
    return config


def _tag_specifications(theirs: list[dict[str, Any]], ours: dict[str, str]) -> list[dict[str, Any]]:
    tags: dict[str, dict[str, str]] = {"instance": {}, "volume": {}}
    for specification in theirs:
        tags.setdefault(specification.get("ResourceType", "instance"), {}).update(
            (tag["Key"], tag.get("Value", ""))
            for tag in specification.get("Tags", [])
            if "Key" in tag and not tag["Key"].startswith(RESERVED_TAGS)
        )
    return [
        {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in (given | ours).items()]}
        for kind, given in tags.items()
        if kind != "spot-instances-request"  # EC2 refuses these for a node that is on demand, as the head is
    ]
