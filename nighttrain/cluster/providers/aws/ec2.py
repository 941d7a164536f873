"""Calls to AWS that cannot hang, and the tags by which a cluster's instances are found."""

import contextlib
import functools
from collections.abc import Iterator
from datetime import UTC
from typing import Any, NamedTuple

from nighttrain.cluster.lease import Lease
from nighttrain.cluster.providers.aws.errors import ErrorResponse

Client = Any

INSTALLATION_TAG = "nighttrain:installation"
CLUSTER_TAG = "nighttrain:cluster"
RUN_TAG = "nighttrain:run"
EXPIRY_TAG = "nighttrain:expires"
# A stopped instance still has its disks, so it counts.
EXISTING_STATES = ["pending", "running", "stopping", "stopped", "shutting-down"]


class Instance(NamedTuple):
    id: str
    state: str
    is_head: bool
    node_type: str
    is_untouched: bool
    """Ray has not begun to set it up."""
    addresses: dict[str, str | None]
    """By `aws.connect`."""
    zone: str = ""
    placement_group: str = ""
    efa_interfaces: int = 0
    ended_because: str = ""
    """Empty unless EC2 has ended it unasked."""


def client(service: str, region: str) -> Client:
    import botocore.session
    from botocore.config import Config

    session = botocore.session.get_session()  # a new one, since credentials change under a process that serves for days
    session.register_component("data_loader", _service_models())
    config = Config(connect_timeout=5, read_timeout=15, retries={"mode": "standard", "total_max_attempts": 3})
    with aws_errors("connect to AWS"):
        return session.create_client(service, region_name=region, config=config)


@functools.cache
def _service_models() -> Any:
    from botocore.loaders import Loader

    return Loader()


@contextlib.contextmanager
def aws_errors(action: str, *, harmless: tuple[str, ...] = ()) -> Iterator[None]:
    """Turns boto's errors into ours, which say: could not `action`, why, and what to do."""
    from botocore import exceptions
    from botocore.parsers import ResponseParserError

    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        if details.get("Code") not in harmless:
            raise ErrorResponse(details.get("Code", ""), details.get("Message", "")).to_exception(action) from None
    except ResponseParserError:  # such as a proxy's error page
        raise ErrorResponse("Unavailable", "the answer is not EC2's").to_exception(action) from None
    except exceptions.BotoCoreError as error:
        is_network = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        code = "Unreachable" if is_network else type(error).__name__
        raise ErrorResponse(code, str(error)).to_exception(action) from None


def account_id(region: str) -> str:
    with aws_errors("identify the AWS account"):
        return str(client("sts", region).get_caller_identity()["Account"])


def tags_of(lease: Lease) -> dict[str, str]:
    return {
        **identity_of(lease),
        RUN_TAG: lease.run_id,
        EXPIRY_TAG: f"{lease.expires_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }


def identity_of(lease: Lease) -> dict[str, str]:
    return {INSTALLATION_TAG: lease.installation, CLUSTER_TAG: lease.cluster_id}


def instances(ec2: Client, lease: Lease, states: list[str] = EXISTING_STATES) -> list[Instance]:
    """The cluster's instances, the head first."""
    filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in identity_of(lease).items()]
    filters.append({"Name": "instance-state-name", "Values": states})
    with aws_errors("list the cluster's instances"):
        pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
        found = [_instance(described) for described in pages.search("Reservations[].Instances[]")]
    return sorted(found, key=lambda instance: (not instance.is_head, instance.id))


def running_head(ec2: Client, lease: Lease) -> Instance | None:
    return next((one for one in instances(ec2, lease) if one.is_head and one.state == "running"), None)


def ended_by_ec2(ec2: Client, lease: Lease) -> list[Instance]:
    """As when a disk's key may not be used, a quota of disks is full, or a spot instance is taken back."""
    return [one for one in instances(ec2, lease, ["shutting-down", "terminated"]) if one.ended_because]


def _instance(described: dict[str, Any]) -> Instance:
    tags = {tag["Key"]: tag["Value"] for tag in described["Tags"]}
    placement, reason = described.get("Placement", {}), described.get("StateReason", {})
    cards = [card.get("InterfaceType", "") for card in described.get("NetworkInterfaces", [])]
    return Instance(
        id=described["InstanceId"],
        state=described["State"]["Name"],
        is_head=tags.get("ray-node-type") == "head",
        node_type=tags.get("ray-user-node-type", ""),
        is_untouched=tags.get("ray-node-status") == "uninitialized",
        addresses={"private": described.get("PrivateIpAddress"), "public": described.get("PublicIpAddress")},
        zone=placement.get("AvailabilityZone", ""),
        placement_group=placement.get("GroupName", ""),
        efa_interfaces=sum(card.startswith("efa") for card in cards),
        ended_because="" if reason.get("Code") == "Client.UserInitiatedShutdown" else reason.get("Message", ""),
    )
