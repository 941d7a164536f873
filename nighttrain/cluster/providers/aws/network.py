"""Checks that the nodes will reach each other, that the world will not, and that their zones have them."""

import ipaddress
import itertools
from typing import Any

from nighttrain.cluster.files import ClusterFile
from nighttrain.cluster.providers.aws.ec2 import Client, aws_errors
from nighttrain.cluster.providers.aws.node_types import HEAD, NodeType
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
        node.config["SubnetIds"] = _usable_subnets(node, subnets, allowed_zones, offered)
    for sender, receiver in itertools.product(nodes, repeat=2):
        _refuse_closed(sender, receiver, groups, subnets)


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


def _refuse_closed(sender: NodeType, receiver: NodeType, groups: Described, subnets: Described) -> None:
    """Ray and NCCL listen on ports that they choose at random, and the head sets the workers up over SSH."""
    if sender is receiver and sender.name == HEAD:
        return
    for direction, own, other in (("ingress", receiver, sender), ("egress", sender, receiver)):
        key = "IpPermissions" if direction == "ingress" else "IpPermissionsEgress"
        rules = [rule for name in own.security_groups for rule in groups[name][key]]
        # EFA's traffic is not IP, and passes only by a rule that names a group and every protocol.
        needs_efa = sender is receiver and own.has_efa
        if needs_efa:
            rules = [{**rule, "IpRanges": [], "PrefixListIds": []} for rule in rules if rule["IpProtocol"] == "-1"]
        for ports in [(1024, 65535), *([(22, 22)] if sender.name == HEAD else [])]:
            opening = [rule for rule in rules if _opens(rule, *ports)]
            if not all(any(_covers(rule, other, subnets[one]) for rule in opening) for one in other.subnets):
                what = "EFA's traffic" if needs_efa else "SSH" if ports[0] == 22 else "Ray's traffic"
                raise InputError(
                    f"The security groups of {own.title} do not let {what} pass from {sender.title} to {receiver.title}"
                    f", so the cluster would never form. Run: aws ec2 authorize-security-group-{direction} --group-id "
                    f"{own.security_groups[0]} --protocol all --source-group {other.security_groups[0]}"
                )


def _opens(rule: dict[str, Any], first: int, last: int) -> bool:
    protocol: str = rule["IpProtocol"]
    return protocol == "-1" or (protocol == "tcp" and rule["FromPort"] <= first and rule["ToPort"] >= last)


def _covers(rule: dict[str, Any], node: NodeType, subnet: dict[str, Any]) -> bool:
    """A prefix list is trusted, since reading it would need one more permission."""
    block = ipaddress.IPv4Network(subnet["CidrBlock"])
    return (
        any(pair.get("GroupId") in node.security_groups for pair in rule.get("UserIdGroupPairs", []))
        or any(block.subnet_of(ipaddress.IPv4Network(one["CidrIp"], strict=False)) for one in rule.get("IpRanges", []))
        or bool(rule.get("PrefixListIds"))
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
