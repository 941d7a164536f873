"""Checks that each node type's image exists and can run on it, and sizes its disks from that image."""

from typing import Any

from nighttrain.cluster.providers.aws.ec2 import Client, aws_errors
from nighttrain.cluster.providers.aws.node_types import NodeType
from nighttrain.errors import InputError

ROOM_ON_DISK_GB = 50


def resolve_images(ec2: Client, nodes: list[NodeType], disk_gb: int | None) -> None:
    """Leaves each node type with a list of all its disks, those that its image brings included."""
    with aws_errors("find the images and instance types"):
        filters = [{"Name": "image-id", "Values": sorted({node.config["ImageId"] for node in nodes})}]
        reply = ec2.describe_images(Filters=filters, IncludeDeprecated=True)
        images = {image["ImageId"]: image for image in reply["Images"]}
        reply = ec2.describe_instance_types(InstanceTypes=sorted({node.config["InstanceType"] for node in nodes}))
        processors = {one["InstanceType"]: one["ProcessorInfo"] for one in reply["InstanceTypes"]}
    for node in nodes:
        image_id, instance_type = node.config["ImageId"], node.config["InstanceType"]
        if (image := images.get(image_id)) is None:
            raise InputError(
                f"The image {image_id} of {node.title} is not in {ec2.meta.region_name}. "
                "Image ids differ between regions, so set aws.image to the id in this one."
            )
        if image["Architecture"] not in (wanted := processors[instance_type]["SupportedArchitectures"]):
            raise InputError(
                f"The image {image_id} of {node.title} is for {image['Architecture']}, but {instance_type} needs one "
                f"for {' or '.join(wanted)}. Change aws.image, or leave it unset and give each group its ImageId."
            )
        node.config["BlockDeviceMappings"] = _disks(node, image, disk_gb)


def _disks(node: NodeType, image: dict[str, Any], disk_gb: int | None) -> list[dict[str, Any]]:
    root, of_image = image["RootDeviceName"], [disk for disk in image["BlockDeviceMappings"] if "Ebs" in disk]
    sizes = {disk["DeviceName"]: disk["Ebs"].get("VolumeSize", 0) for disk in of_image}
    disks: dict[str, dict[str, Any]] = {name: {"DeviceName": name, "Ebs": {}} for name in [root, *sizes]}
    disks |= {disk.get("DeviceName"): disk for disk in node.config.get("BlockDeviceMappings", [])}
    root_disk, least = disks[root].setdefault("Ebs", {}), sizes.get(root, 0)
    root_disk["VolumeSize"] = disk_gb or root_disk.get("VolumeSize") or least + ROOM_ON_DISK_GB
    if root_disk["VolumeSize"] < least:
        raise InputError(
            f"The disk of {node.title} has {root_disk['VolumeSize']} GB, but its image needs {least}. "
            f"Set aws.disk_gb to about {least + ROOM_ON_DISK_GB}."
        )
    return list(disks.values())
