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
    """Default: the cluster file's."""
    subnets: list[Annotated[str, Field(pattern=r"^subnet-[0-9a-f]+$")]] = []
    """Subnets of one VPC. A node goes in the first that has capacity."""
    security_groups: list[Annotated[str, Field(pattern=r"^sg-[0-9a-f]+$")]] = []
    """They must let the nodes reach each other, and this machine reach the head's port 22."""
    image: Annotated[str, Field(pattern=r"^ami-[0-9a-f]+$")] | None = None
    """A Linux image with cloud-init, rsync, a C compiler, pip or uv, and NVIDIA's driver."""
    instance_profile: str | None = None
    """The name or ARN of the head's instance profile, with which it launches workers and reaches storage."""
    worker_instance_profile: str | None = None
    """The workers' profile, which needs only storage. Default: instance_profile."""
    head_type: str | None = None
    """The head's instance type. Default: the cluster file's."""
    disk_gb: Annotated[int, Field(ge=8)] | None = None
    """Each node's root disk. Default: the cluster file's, else 50 GB more than the image."""
    spot: bool | None = None
    """Whether workers are spot instances. Default: as the cluster file says. The head never is."""
    capacity_wait_s: float = Field(default=300, ge=0)
    """How long a launch waits for workers of which EC2 has none to spare, while the other nodes are paid for."""
    connect: Literal["private", "public"] = "private"
    """Which of the head's addresses this machine opens its SSH tunnel to."""
    ssh_user: str = Field(default="ubuntu", pattern=r"^[a-z_][a-z0-9_.-]*$")
    """The image's user."""
    ssh_proxy_command: ShellCommand | None = Field(default=None, repr=False)
    """For a head behind a bastion, such as `ssh -W %h:%p bastion`."""
    setup_commands: list[ShellCommand] = Field(default=[], repr=False)
    """Run on each node, in the shell that then installs Python and the packages."""
    tags: dict[Annotated[str, Field(max_length=128)], Annotated[str, Field(max_length=256)]] = {}
    """Added to every instance and disk."""

    @field_validator("subnets", "security_groups", mode="before")
    @classmethod
    def _one_or_several(cls, ids: object) -> object:
        return [ids] if isinstance(ids, str) else ids

    @field_validator("tags")
    @classmethod
    def _are_not_reserved(cls, tags: dict[str, str]) -> dict[str, str]:
        if any(key.startswith(RESERVED_TAGS) for key in tags):
            raise ValueError(f"must not start with {', '.join(RESERVED_TAGS)}: teardown finds instances by those")
        return tags
