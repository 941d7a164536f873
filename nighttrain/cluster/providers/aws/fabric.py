"""The fast network between trainers: a placement group and EFA, where the user asks for them and the type has them."""

from typing import Any

from nighttrain.cluster.providers.aws.ec2 import Client, Instance, aws_errors
from nighttrain.cluster.providers.aws.node_types import NodeType
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.errors import InputError


def resolve_fabric(ec2: Client, aws: AwsSettings, nodes: list[NodeType]) -> None:
    for node in (node for node in nodes if node.trains and (aws.placement_group or aws.efa)):
        with aws_errors("ask what network the trainers' instance type has"):
            [kind] = ec2.describe_instance_types(InstanceTypes=[node.config["InstanceType"]])["InstanceTypes"]
        if aws.placement_group and "cluster" in kind["PlacementGroupInfo"]["SupportedStrategies"]:
            node.config.setdefault("Placement", {})["GroupName"] = aws.placement_group
        if aws.efa and kind["NetworkInfo"].get("EfaSupported") and "NetworkInterfaces" not in node.config:
            cards = kind["NetworkInfo"].get("EfaInfo", {}).get("MaximumEfaInterfaces", 1)
            if cards > 1 and aws.connect == "public":
                raise InputError(
                    f"aws.efa gives {node.title} {cards} network interfaces, and EC2 gives such a node no public "
                    "address. Use a private subnet with a NAT gateway, and set aws.connect=private."
                )
            node.config["NetworkInterfaces"] = [
                {"NetworkCardIndex": card, "DeviceIndex": min(card, 1), "InterfaceType": "efa"} for card in range(cards)
            ]


def describe_fabric(title: str, instances: list[Instance]) -> dict[str, Any]:
    """As EC2 reports it."""
    found = {
        "zone": {one.zone for one in instances},
        "placement group": {one.placement_group or "none" for one in instances},
        "EFA interfaces": {str(one.efa_interfaces) for one in instances},
    }
    return {f"{what} of {title}": ", ".join(sorted(values)) for what, values in found.items() if values}
