"""The clusters that the tests ask for."""

from nighttrain.cluster.files import read_cluster_file
from nighttrain.cluster.layout import at_full_size
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.aws.planning import check_launch
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.cluster.settings import ClusterSettings
from tests.cluster.aws.cloud import ACCOUNT, REGION

SMALL = """
head_node: {instance_type: m5.large}
worker_nodes:
  - {name: "my trainers", instance_type: g4dn.xlarge, min_nodes: 1, max_nodes: 1}
  - {name: loaders, instance_type: r6i.4xlarge, min_nodes: 1, max_nodes: 3}
"""
PLACE = {"region": REGION, "account": ACCOUNT}


def settings_for(cloud):
    return {
        "region": REGION,
        "subnets": [cloud.subnet],
        "security_groups": [cloud.security_group],
        "image": cloud.image,
        "instance_profile": "head",
        "worker_instance_profile": "worker",
    }


def plan_of(path, aws, packages=()):
    file = read_cluster_file(path)
    layout = at_full_size(file, "data-nodes", None, None, file.idle_timeout_s)
    return ClusterPlan(ClusterSettings(provider="aws"), layout, file, AwsSettings(**aws), list(packages), PLACE)


def check(plan):
    return check_launch(plan.options, plan.file, plan.layout)
