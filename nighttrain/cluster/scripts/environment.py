"""A job's `env`, from the settings to its command. Its values travel with the Ray job, and are never stored."""

import base64
import os
from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from nighttrain.cluster.scripts.settings import REFERENCE, JobSettings
from nighttrain.common.redaction import SHORTEST_SECRET, is_secret_name, keep_secret
from nighttrain.errors import InputError

VARIABLE = "NIGHTTRAIN_JOB_ENV"


class JobEnvironment(BaseModel):
    values: dict[str, str] = {}
    secrets: list[str] = []
    """What is to be masked wherever it shows."""

    @classmethod
    def resolve(cls, name: str, job: JobSettings, load_secret: Callable[[str], str]) -> Self:
        """`load_secret` gives the value of a Prefect Secret block."""
        environment = cls()
        for key, text in job.env.items():
            try:
                environment._add(key, text, load_secret)
            except InputError as error:
                raise InputError(f"jobs.{name}.env.{key}: {error}") from None
        environment.keep_secrets()
        return environment

    def _add(self, key: str, text: str, load_secret: Callable[[str], str]) -> None:
        found = {}
        for reference in REFERENCE.finditer(text):
            variable = reference["variable"]
            if variable and variable not in os.environ:
                raise InputError(f"{variable} is not set in the environment in which nighttrain runs. Export it there.")
            value = found[reference[0]] = os.environ[variable] if variable else load_secret(reference["block"])
            # A short value such as {{ $EPOCHS }} would mask every such digit in the log.
            if not variable or is_secret_name(key) or is_secret_name(variable) or len(value) >= SHORTEST_SECRET:
                self.secrets.append(value)
        self.values[key] = REFERENCE.sub(lambda reference: found[reference[0]], text)
        if is_secret_name(key) and len(text) >= SHORTEST_SECRET and not found:
            self.secrets.append(text)

    def keep_secrets(self) -> None:
        """Logs are masked line by line, so each long line of a secret is one too."""
        for secret in self.secrets:
            for part in [secret, *(line for line in secret.splitlines() if len(line.strip()) >= SHORTEST_SECRET)]:
                keep_secret(part, shortest=1)

    def packed(self) -> dict[str, str]:
        """In base64, since Ray expands each $ in a runtime environment."""
        packed = base64.b64encode(self.model_dump_json().encode()).decode()
        keep_secret(packed)
        return {VARIABLE: packed}

    @classmethod
    def unpack(cls) -> Self:
        environment = cls.model_validate_json(base64.b64decode(os.environ[VARIABLE]))
        environment.keep_secrets()
        return environment
