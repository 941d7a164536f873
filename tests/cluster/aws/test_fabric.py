"""One zone for each GPU group, and the placement group and EFA."""

import json

import pytest

from nighttrain.cluster.providers.aws.launch import Launch
from nighttrain.errors import InputError
from tests.cluster.aws.cloud import NO_CAPACITY, REGION
from tests.cluster.aws.plans import SMALL, check

A100S = SMALL.replace("g4dn.xlarge", "p4d.24xlarge")


def config_of(lease, plan):
    return json.loads(Launch(lease, plan, 60)._prepare().read_text())


@pytest.fixture
def second_subnet(cloud):
    subnet = cloud.ec2.create_subnet(VpcId=cloud.vpc, CidrBlock="127.66.32.0/20", AvailabilityZone=f"{REGION}b")
    yield subnet["Subnet"]["SubnetId"]
    cloud.clear()
    cloud.ec2.delete_subnet(SubnetId=subnet["Subnet"]["SubnetId"])


def test_a_gpu_group_takes_the_first_zone_with_room_for_all_and_stays_there(cloud, plan, lease, second_subnet):
    from nighttrain.cluster.providers.aws.ray_node_provider import NodeProvider

    config = config_of(lease, plan(subnets=[cloud.subnet, second_subnet]))
    provider = NodeProvider(config["provider"], config["cluster_name"])

    def launch(name, count):
        request = config["available_node_types"][name]["node_config"]
        return [one.subnet_id for one in provider.create_node(request, {"ray-user-node-type": name}, count).values()]

    cloud.refuse("RunInstances", NO_CAPACITY, SubnetId=cloud.subnet, MinCount="2")
    assert launch("train-0", 2) == [second_subnet] * 2
    provider._launched_at -= 3600
    assert (launch("train-0", 1), launch("data-1", 1)) == ([second_subnet], [cloud.subnet])


def test_trainers_get_the_placement_group_and_every_efa_card_only_if_asked(cloud, plan, lease):
    group = cloud.new_security_group("efa")
    to_itself = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}]
    cloud.ec2.authorize_security_group_egress(GroupId=group, IpPermissions=to_itself)
    types = config_of(lease, plan(A100S, efa=True, placement_group="close", security_groups=[group]))[
        "available_node_types"
    ]
    trainers, others = types["train-0"]["node_config"], [types[name]["node_config"] for name in ("head", "data-1")]
    cards = [
        (one["NetworkCardIndex"], one["DeviceIndex"], one["InterfaceType"]) for one in trainers["NetworkInterfaces"]
    ]
    assert cards == [(0, 0, "efa"), (1, 1, "efa"), (2, 1, "efa"), (3, 1, "efa")]
    assert trainers["Placement"] == {"GroupName": "close"}
    assert not any({"Placement", "NetworkInterfaces"} & other.keys() for other in others)


def test_efa_needs_a_group_that_admits_itself_both_ways(cloud, plan):
    with pytest.raises(InputError, match=r"EFA's traffic.*authorize-security-group-egress"):
        check(plan(A100S, efa=True))
    assert check(plan(efa=True))  # a g4dn.xlarge has none
