from typing import Annotated, Literal

from pydantic import Field, PlainSerializer, field_validator

from nighttrain.common.redaction import MASK
from nighttrain.common.settings import Settings

RESERVED_TAGS = ("nighttrain:", "ray-", "aws:")
# A token can stand anywhere in a shell command, and look like anything. So none of one is ever shown or stored.
ShellCommand = Annotated[str, PlainSerializer(lambda _: MASK, when_used="json")]


class AwsSettings(Settings):
    """What is set here overrides the cluster file. Nothing that costs money or grants access has a default."""

    region: Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)+-\d+$")] | None = None
    """The AWS region. The default is the cluster file's region; your AWS profile is never used for it."""
    subnets: list[Annotated[str, Field(pattern=r"^subnet-[0-9a-f]+$")]] = []
    """The ids of subnets in one VPC. A node is launched in the first subnet that has capacity, and the nodes of a GPU
    group all in the same one."""
    security_groups: list[Annotated[str, Field(pattern=r"^sg-[0-9a-f]+$")]] = []
    """The ids of security groups that let the nodes reach each other, and this machine reach port 22 of the head."""
    image: Annotated[str, Field(pattern=r"^ami-[0-9a-f]+$")] | None = None
    """The id of a Linux AMI with cloud-init, rsync, a C compiler, pip or uv, and an NVIDIA driver for your torch."""
    instance_profile: str | None = None
    """The name or ARN of the instance profile with which the head launches workers and reaches storage."""
    worker_instance_profile: str | None = None
    """The workers' instance profile, which only needs access to storage. The default comes from the cluster file."""
    head_type: str | None = None
    """The instance type of the head. The default comes from the cluster file."""
    disk_gb: Annotated[int, Field(ge=8)] | None = None
    """The size of each root disk in GB. The default comes from the cluster file, or else is the image's size plus
    50."""
    spot: bool | None = None
    """Whether workers are spot instances. The default comes from the cluster file. The head is always on demand."""
    placement_group: str | None = None
    """The name of an existing cluster placement group for the trainers. It is used if their instance type allows."""
    efa: bool = False
    """Gives the trainers every EFA interface that their instance type has. The image needs EFA's software."""
    capacity_wait_s: float = Field(default=300, ge=0)
    """Seconds to wait for workers when EC2 has no capacity. You pay for the other nodes during the wait."""
    connect: Literal["private", "public"] = "private"
    """Whether the SSH tunnel goes to the head's private or public address."""
    ssh_user: str = Field(default="ubuntu", pattern=r"^[a-z_][a-z0-9_.-]*$")
    """The user name for SSH, which depends on the image."""
    ssh_proxy_command: ShellCommand | None = Field(default=None, repr=False)
    """The SSH proxy command for a head behind a bastion, such as `ssh -W %h:%p bastion`."""
    setup_commands: list[ShellCommand] = Field(default=[], repr=False)
    """Commands to run on each node, in the shell that then installs Python and the packages."""
    tags: dict[Annotated[str, Field(max_length=128)], Annotated[str, Field(max_length=256)]] = {}
    """Tags to add to every instance and disk."""

    @field_validator("subnets", "security_groups", mode="before")
    @classmethod
    def _one_or_several(cls, ids: object) -> object:
        return [ids] if isinstance(ids, str) else ids

    @field_validator("tags")
    @classmethod
    def _are_not_reserved(cls, tags: dict[str, str]) -> dict[str, str]:
        if any(key.startswith(RESERVED_TAGS) for key in tags):
            raise ValueError(f"must not start with {', '.join(RESERVED_TAGS)}, because those prefixes are reserved")
        return tags
