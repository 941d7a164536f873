import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_serializer, field_validator, model_validator

from nighttrain.cluster.model import Role
from nighttrain.common.redaction import MASK, is_secret_name
from nighttrain.common.settings import WEEK_S, Settings
from nighttrain.record import Better

REFERENCE = re.compile(r"\{\{\s*(?:\$(?P<variable>\w+)|prefect\.blocks\.secret\.(?P<block>[a-z0-9-]+))\s*\}\}")
"""The two forms that prefect.yaml has too."""


def _as_text(value: Any) -> Any:
    if isinstance(value, bool | float):  # YAML has already lost how it was spelt: `off`, or 3.10
        raise ValueError("put it in quotes, so that the script gets it as you wrote it")
    if isinstance(value, str) and re.search(r"\{\{\s*(\$|prefect\.)", REFERENCE.sub("", value)):
        raise ValueError("a reference is {{ $VARIABLE }} or {{ prefect.blocks.secret.NAME }}")
    if isinstance(value, str) and "\0" in value:
        raise ValueError("an environment variable cannot hold a null character")
    return str(value) if isinstance(value, int) else value


VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
MetricName = Annotated[str, StringConstraints(pattern=r"^[^\s{}]([^\n{}]{0,98}[^\s{}])?$")]


class JobSettings(Settings):
    run: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    """The shell command, such as `python train.py --steps 200`. It starts in a copy of your project folder."""
    launcher: Literal["ray", "torchrun"] = "ray"
    """`ray` runs the command once, on the head. `torchrun` runs it once for each GPU of the role, as torchrun would."""
    role: Role = "train"
    """The role of the nodes on which the job's ranks run."""
    workers: int | None = Field(default=None, ge=1, le=100_000)
    """How many ranks torchrun starts. The default is one for each GPU of the role, or for each data node."""
    extra_roles: list[Role] = []
    """The roles of any other nodes that the job needs, such as `[data]` for Ray Data."""
    env: dict[VariableName, Annotated[str, BeforeValidator(_as_text)]] = {}
    """Environment variables. A value may contain `{{ $VARIABLE }}` or `{{ prefect.blocks.secret.NAME }}`."""
    metrics: dict[MetricName, Better] = {}
    """The script's own metrics, each with the direction that is better, such as `{loss: lower}`."""
    deadline_s: float = Field(default=7200, gt=0, le=WEEK_S)
    """Seconds allowed for the job, including all of its tries."""

    @field_validator("run")
    @classmethod
    def _has_plain_spaces(cls, command: str) -> str:
        if "\N{NO-BREAK SPACE}" in command:
            raise ValueError("it holds a no-break space, which the shell takes for a letter. Type the spaces again")
        return command

    @field_validator("env", "metrics", mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null takes away what a lower layer of the settings gave."""
        return {name: one for name, one in given.items() if one is not None} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _has_workers_only_with_torchrun(self) -> Self:
        if self.workers and self.launcher == "ray":
            raise ValueError("workers is for `launcher: torchrun`. A Ray script chooses its own, in ScalingConfig")
        return self

    @field_serializer("env")
    def _without_secrets(self, env: dict[str, str]) -> dict[str, str]:
        return {name: MASK if is_secret_value(name, value) else value for name, value in env.items()}


def is_secret_value(name: str, value: object) -> bool:
    """Whether a secret was written out in the settings. A bare reference to one shows nothing."""
    return is_secret_name(name) and not REFERENCE.fullmatch(str(value))
