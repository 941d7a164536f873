"""What EC2 is asked for, for each kind of node: the cluster file's request, overridden by the settings."""

import base64
import copy
import re
from dataclasses import dataclass, field
from typing import Any

from nighttrain.cluster.files import ClusterFile, FileGroup, FileHead
from nighttrain.cluster.files.instance_types import cloud_of
from nighttrain.cluster.model import GROUP_LABEL, Layout
from nighttrain.cluster.providers.aws.ec2 import Client, aws_errors
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.errors import InputError

HEAD = "head"
_REQUIRED = {
    "SubnetIds": "aws.subnets",
    "SecurityGroupIds": "aws.security_groups",
    "ImageId": "aws.image",
}


@dataclass
class NodeType:
    name: str
    """Ray's name for it, which goes unquoted into shell commands. A group's own name could be anything."""
    title: str
    config: dict[str, Any] = field(repr=False)
    """The parameters of RunInstances, with Ray's SubnetIds in place of SubnetId."""
    trains: bool = False
    stays_in_one_zone: bool = False

    @property
    def subnets(self) -> list[str]:
        return list(dict.fromkeys(self.config["SubnetIds"] + [card["SubnetId"] for card in self._cards("SubnetId")]))

    @property
    def security_groups(self) -> list[str]:
        of_cards = [group for card in self._cards("Groups") for group in card["Groups"]]
        return list(dict.fromkeys(self.config["SecurityGroupIds"] + of_cards))

    @property
    def has_efa(self) -> bool:
        return any(card["InterfaceType"].startswith("efa") for card in self._cards("InterfaceType"))

    def _cards(self, having: str) -> list[dict[str, Any]]:
        return [card for card in self.config.get("NetworkInterfaces", []) if card.get(having)]


def node_types(ec2: Client, aws: AwsSettings, file: ClusterFile, layout: Layout) -> list[NodeType]:
    """The head, and then the layout's groups."""
    head = _node_type(ec2, aws, HEAD, "the head", file.head)
    in_file = {group.name: group for group in file.groups}
    workers = [
        _node_type(ec2, aws, group.selector[GROUP_LABEL], f"group {group.name}", in_file[group.name])
        for group in layout.groups
    ]
    _override(head.config, InstanceType=aws.head_type, IamInstanceProfile=_profile(aws.instance_profile))
    for worker, group in zip(workers, layout.groups, strict=True):
        _override(worker.config, IamInstanceProfile=_profile(aws.worker_instance_profile))
        worker.trains = group.role == "train"
        worker.stays_in_one_zone = worker.trains or bool(group.gpus_per_node)
    _refuse_incomplete([head, *workers])
    return [head, *workers]


def _node_type(ec2: Client, aws: AwsSettings, name: str, title: str, node: FileHead | FileGroup) -> NodeType:
    config = _with_launch_template(ec2, title, _well_formed(ec2, title, node.node_config))
    if not config.get("ImageId", "").startswith("ami-"):  # Ray's `latest_dlami` is a default, and years old
        config.pop("ImageId", None)
    _override(config, InstanceType=node.instance_type, ImageId=aws.image)
    _choose_network(config, aws)

    market = config.pop("InstanceMarketOptions", {})
    is_spot = market.get("MarketType") == "spot"
    if isinstance(node, FileGroup) and ((node.spot or is_spot) if aws.spot is None else aws.spot):
        price = {key: value for key, value in market.get("SpotOptions", {}).items() if key == "MaxPrice"}
        # A persistent request would replace the instances that we terminate.
        options = {**price, "SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        config["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    elif market.get("MarketType") and not is_spot:
        config["InstanceMarketOptions"] = market
    return NodeType(name, title, config)


def _well_formed(ec2: Client, title: str, given: dict[str, Any]) -> dict[str, Any]:
    from botocore.validate import ParamValidator

    config = copy.deepcopy(given)
    if isinstance(template := config.get("LaunchTemplate"), dict):
        template["Version"] = str(template.get("Version", "$Default"))
    request = {**config, "MinCount": 1, "MaxCount": 1}
    subnets = request.pop("SubnetIds", [])
    report = ParamValidator().validate(request, ec2.meta.service_model.operation_model("RunInstances").input_shape)
    problem = re.sub(r"(?s), value: .*|, must be one of.*", "", report.generate_report()).partition("\n")[0]
    if not (isinstance(subnets, list) and all(isinstance(subnet, str) for subnet in subnets)):
        problem = "SubnetIds is not a list of ids"
    if problem:
        raise InputError(
            f"The cluster file gives {title} options that EC2 does not take: {problem}. "
            "Write them as parameters of EC2's RunInstances."
        )
    return config


def _with_launch_template(ec2: Client, title: str, config: dict[str, Any]) -> dict[str, Any]:
    """The template is copied in, so that what it sets is checked and overridden like the rest."""
    if (template := config.pop("LaunchTemplate", None)) is None:
        return config
    with aws_errors(f"read the launch template of {title}"):
        reply = ec2.describe_launch_template_versions(Versions=[template.pop("Version")], **template)
    inherited: dict[str, Any] = reply["LaunchTemplateVersions"][0]["LaunchTemplateData"]
    if "UserData" in inherited:
        inherited["UserData"] = base64.b64decode(inherited["UserData"]).decode(errors="replace")
    return inherited | config


def _choose_network(config: dict[str, Any], aws: AwsSettings) -> None:
    cards = config.get("NetworkInterfaces", [])
    first = cards[0] if cards else {}
    subnet = config.pop("SubnetId", None) or first.get("SubnetId")
    config["SubnetIds"] = aws.subnets or config.get("SubnetIds") or ([subnet] if subnet else [])
    config["SecurityGroupIds"] = aws.security_groups or config.get("SecurityGroupIds") or first.get("Groups") or []
    config.pop("SecurityGroups", None)  # by name, which EC2 does not take with a subnet
    for card in cards:
        if aws.subnets:
            card.pop("SubnetId", None)
        if aws.security_groups:
            card.pop("Groups", None)


def _override(config: dict[str, Any], **values: Any) -> None:
    config.update({key: value for key, value in values.items() if value})


def _profile(name: str | None) -> dict[str, str] | None:
    return {"Arn" if name.startswith("arn:") else "Name": name} if name else None


def _refuse_incomplete(nodes: list[NodeType]) -> None:
    missing = [setting for key, setting in _REQUIRED.items() if not all(node.config.get(key) for node in nodes)]
    for setting, needing in {"aws.instance_profile": nodes[:1], "aws.worker_instance_profile": nodes[1:]}.items():
        if not all(node.config.get("IamInstanceProfile") for node in needing):
            missing.append(setting)  # the head's role may launch and end instances, so workers never fall back on it
    if missing:
        raise InputError(
            "A launch on AWS needs settings that have no default, and that the cluster file does not give. "
            f"Set {', '.join(missing)}; docs/aws.md describes them."
        )
    for node in nodes:
        if cloud_of(node.config.get("InstanceType", "")) != "aws":
            fix = "Set aws.head_type, such as m5.2xlarge" if node.name == HEAD else "Name one, such as g5.4xlarge"
            raise InputError(f"The cluster file gives {node.title} no EC2 instance type. {fix}.")
