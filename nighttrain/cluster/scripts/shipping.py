"""What a job of the user's takes to the cluster, beside the project."""

import functools
import io
import zipfile
from pathlib import Path

from nighttrain.cluster.jobs.shipping import Extras
from nighttrain.cluster.scripts.environment import JobEnvironment

OBSERVER = Path(__file__).with_name("observer")


def extras(environment: JobEnvironment) -> Extras:
    return Extras(py_modules=[observer_archive()], env_vars=environment.packed(), starts_processes=True)


@functools.cache
def observer_archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for file in sorted(OBSERVER.glob("*.py")):
            archive.write(file, file.name if file.stem == "sitecustomize" else f"nighttrain_observer/{file.name}")
    return buffer.getvalue()
