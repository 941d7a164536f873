"""What can be learnt from AWS, and refused, before an instance is paid for. Nothing here creates anything."""

import os
import shutil

from nighttrain.cluster.files import ClusterFile, InstanceType, read_cluster_file, refuse_unknown_resources
from nighttrain.cluster.layout import plan_layout
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.model import Layout
from nighttrain.cluster.plan import ClusterPlan, ClusterRequest
from nighttrain.cluster.providers.aws.ec2 import Client, account_id, aws_errors, client
from nighttrain.cluster.providers.aws.errors import redacting
from nighttrain.cluster.providers.aws.fabric import resolve_fabric
from nighttrain.cluster.providers.aws.images import resolve_images
from nighttrain.cluster.providers.aws.launcher_config import launch_request
from nighttrain.cluster.providers.aws.network import resolve_network
from nighttrain.cluster.providers.aws.node_types import NodeType, node_types
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.cluster.ray_versions import FOR_AWS, try_ray
from nighttrain.common.home import home
from nighttrain.errors import InputError
from nighttrain.storage import Location

PROGRAMS = ("ssh", "ssh-keygen", "rsync")


def plan_launch(request: ClusterRequest) -> ClusterPlan:
    aws, needs, known = request.options, request.needs, request.settings.instance_types
    file = read_cluster_file(request.path, known)
    unknown = [group.instance_type for group in file.groups if None in (group.cpus_per_node, group.gpus_per_node)]
    if names := list(filter(None, unknown)):
        file = read_cluster_file(request.path, ask_instance_types(names, aws, file) | known)
    refuse_unknown_resources(file, request.path)
    layout = plan_layout(request.wanted_of(file), needs, request.file_title, file.idle_timeout_s)
    place = check_launch(aws, file, layout.for_roles(needs.roles))
    notes = file.notes + try_ray(FOR_AWS)
    is_simulated = "AWS_ENDPOINT_URL" in os.environ
    return ClusterPlan(
        request.settings, layout, file, aws, request.packages, place, is_simulated=is_simulated, notes=notes
    )


def ask_instance_types(names: list[str], aws: AwsSettings, file: ClusterFile) -> dict[str, InstanceType]:
    region = _launch_region(aws, file)
    with aws_errors(f"ask EC2 in {region} about {', '.join(names)}"):
        paginator = client("ec2", region).get_paginator("describe_instance_types")
        described = list(paginator.paginate(InstanceTypes=sorted(set(names))).search("InstanceTypes[]"))
    found = {}
    for one in described:
        gpus = [gpu for gpu in one.get("GpuInfo", {}).get("Gpus", []) if gpu["Manufacturer"] == "NVIDIA"]
        found[one["InstanceType"]] = InstanceType(
            cpus=one["VCpuInfo"]["DefaultVCpus"],
            gpus=sum(gpu["Count"] or 1 for gpu in gpus),  # EC2 counts a slice of a GPU as none, and CUDA as one
            accelerator=gpus[0]["Name"].replace(" ", "-") if gpus else None,
        )
    return found


def check_launch(aws: AwsSettings, file: ClusterFile, layout: Layout) -> dict[str, str]:
    """Returns the place in which the cluster's lease will look for it."""
    region = _launch_region(aws, file)
    with redacting(file):
        ec2 = client("ec2", region)
        nodes = launchable_node_types(ec2, aws, file, layout)
        for node in nodes:
            _dry_run(ec2, aws, node)
        with aws_errors("list instances, which teardown needs to do"):
            ec2.describe_instances(MaxResults=5)
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        raise InputError(f"Ray's launcher needs {' and '.join(missing)} on this machine. Install OpenSSH and rsync.")
    return {"region": region, "account": account_id(region)}


def launchable_node_types(ec2: Client, aws: AwsSettings, file: ClusterFile, layout: Layout) -> list[NodeType]:
    nodes = node_types(ec2, aws, file, layout)
    resolve_images(ec2, nodes, aws.disk_gb)
    resolve_fabric(ec2, aws, nodes)
    resolve_network(ec2, aws, file, nodes)
    return nodes


def _launch_region(aws: AwsSettings, file: ClusterFile) -> str:
    """Never the profile's default region, which would make where money is spent depend on who runs the flow."""
    if file.cloud not in (None, "aws"):
        raise InputError(
            f"cluster.provider is aws, but the cluster file is for {file.cloud}. Give a file with EC2 instance types, "
            "or start that cluster yourself and set cluster.provider=attach."
        )
    if file.unresolved:
        reasons = "; ".join(f"{key} has no value, because {why}" for key, why in file.unresolved.items())
        raise InputError(f"The cluster file cannot be launched: {reasons}. Set the variable, or write the value out.")
    if region := aws.region or file.region:
        return region
    raise InputError(
        "cluster.provider is aws, and the cluster file names no region. Set aws.region, such as us-west-2; "
        "docs/aws.md lists the other settings that a launch needs."
    )


def _dry_run(ec2: Client, aws: AwsSettings, node: NodeType) -> None:
    """EC2 checks the permissions and parameters of the real request, tags included, and launches nothing."""
    unwritten = Lease(run_id="check", cluster_id="check", storage=Location(uri=str(home())))
    request = launch_request(node, unwritten, aws, public_key="x" * 100)
    if subnets := request.pop("SubnetIds", None):
        request["SubnetId"] = subnets[0]
    with aws_errors(f"launch {node.title} in a dry run", harmless=("DryRunOperation",)):
        ec2.run_instances(**request | {"MinCount": 1, "MaxCount": 1, "DryRun": True})
