"""Checks that the nodes will reach each other, that the world will not, and that their zones have them."""

import ipaddress
from typing import Any

from nighttrain.cluster.files import ClusterFile
from nighttrain.cluster.providers.aws.ec2 import Client, aws_errors
from nighttrain.cluster.providers.aws.node_types import NodeType
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.errors import InputError

SHORTEST_PRIVATE_PREFIX = 7  # fc00::/7. Anything wider, such as 0.0.0.0/1, is the internet or half of it.

Described = dict[str, dict[str, Any]]


def resolve_network(ec2: Client, aws: AwsSettings, file: ClusterFile, nodes: list[NodeType]) -> None:
    """Leaves each node type with the subnets in which it can be launched."""
    with aws_errors("find the subnets and security groups"):
        reply = ec2.describe_subnets(SubnetIds=sorted({one for node in nodes for one in node.subnets}))
        subnets = {subnet["SubnetId"]: subnet for subnet in reply["Subnets"]}
        reply = ec2.describe_security_groups(GroupIds=sorted({one for node in nodes for one in node.security_groups}))
        groups = {group["GroupId"]: group for group in reply["SecurityGroups"]}
    _refuse_several_vpcs(subnets | groups)
    _refuse_open_to_the_world(groups)
    if aws.connect == "public":
        _refuse_private(subnets)
    allowed_zones = file.zones if file.region in (None, ec2.meta.region_name) else []
    offered = _offerings(ec2, nodes)
    for node in nodes:
        _refuse_closed_to_each_other(node, groups)
        node.config["SubnetIds"] = _usable_subnets(node, subnets, allowed_zones, offered)


def _refuse_several_vpcs(resources: Described) -> None:
    if len({resource["VpcId"] for resource in resources.values()}) > 1:
        places = ", ".join(f"{name} in {resource['VpcId']}" for name, resource in resources.items())
        raise InputError(
            f"All subnets and security groups must be in one VPC, but are in several: {places}. "
            "Correct aws.subnets or aws.security_groups."
        )


def _refuse_open_to_the_world(groups: Described) -> None:
    for name, group in groups.items():
        for rule in group["IpPermissions"]:
            for source in _address_ranges(rule):
                if ipaddress.ip_network(source, strict=False).prefixlen < SHORTEST_PRIVATE_PREFIX:
                    raise InputError(
                        f"The security group {name} is open to the world: it admits {source}. Narrow that rule "
                        "to this machine's address, or name another group in aws.security_groups."
                    )


def _refuse_closed_to_each_other(node: NodeType, groups: Described) -> None:
    """Ray and NCCL listen on ports that they choose at random."""
    for rule in (rule for name in node.security_groups for rule in groups[name]["IpPermissions"]):
        protocol = rule["IpProtocol"]
        is_wide = protocol == "-1" or (protocol == "tcp" and rule["FromPort"] <= 1024 and rule["ToPort"] == 65535)
        from_nodes = any(pair.get("GroupId") in groups for pair in rule.get("UserIdGroupPairs", []))
        if is_wide and (from_nodes or _address_ranges(rule) or rule.get("PrefixListIds")):
            return
    name = node.security_groups[0]
    raise InputError(
        f"The security groups of {node.title} do not admit the other nodes, so the cluster would never form. Run: "
        f"aws ec2 authorize-security-group-ingress --group-id {name} --protocol all --source-group {name}"
    )


def _address_ranges(rule: dict[str, Any]) -> list[str]:
    return [one["CidrIp"] for one in rule.get("IpRanges", [])] + [one["CidrIpv6"] for one in rule.get("Ipv6Ranges", [])]


def _refuse_private(subnets: Described) -> None:
    for name, subnet in subnets.items():
        if not subnet["MapPublicIpOnLaunch"]:
            raise InputError(
                f"aws.connect is public, but {name} gives its instances no public address. "
                "Choose a public subnet, or set aws.connect=private."
            )


def _offerings(ec2: Client, nodes: list[NodeType]) -> set[tuple[str, str]]:
    filters = [{"Name": "instance-type", "Values": sorted({node.config["InstanceType"] for node in nodes})}]
    with aws_errors("ask which zones have the instance types"):
        paginator = ec2.get_paginator("describe_instance_type_offerings")
        pages = paginator.paginate(LocationType="availability-zone", Filters=filters)
        return {(offer["InstanceType"], offer["Location"]) for offer in pages.search("InstanceTypeOfferings[]")}


def _usable_subnets(node: NodeType, subnets: Described, allowed: list[str], offered: set[tuple[str, str]]) -> list[str]:
    instance_type = node.config["InstanceType"]
    zones = {name: subnets[name]["AvailabilityZone"] for name in node.config["SubnetIds"]}
    good = sorted(zone for kind, zone in offered if kind == instance_type and (zone in allowed or not allowed))
    if usable := [name for name, zone in zones.items() if zone in good]:
        return usable
    among = f" among the cluster file's zones ({', '.join(allowed)})" if allowed else ""
    fix = f"Add a subnet in {' or '.join(good)} to aws.subnets" if good else "Choose another type, or another region"
    raise InputError(
        f"The subnets of {node.title} are in {', '.join(sorted(set(zones.values())))}, "
        f"which is not a zone that offers {instance_type}{among}. {fix}."
    )
