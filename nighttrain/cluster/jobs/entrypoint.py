"""A stage's process on the Ray head: `python -m nighttrain.cluster.jobs.entrypoint EVENTS_FILE FOLDER [ENDPOINT]`."""

import json
import math
import os
import pkgutil
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import ray
from pydantic import validate_call
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nighttrain.cluster.jobs.failures import failure_of
from nighttrain.cluster.spec import SPEC_VERSION, JobSpec
from nighttrain.errors import InputError
from nighttrain.progress import FILE_VARIABLE, WRITER_NAME, EventWriter
from nighttrain.record import StageResult
from nighttrain.storage import Location, retry

GRACE_S = 30


def main(events_file: str, uri: str, endpoint: str | None = None) -> None:
    folder = Location(uri=uri, endpoint=endpoint)
    content = json.loads(retry((folder / "spec.json").read_bytes))
    try:
        if content["version"] != SPEC_VERSION:
            raise InputError(f"the job spec has version {content['version']}; the cluster reads {SPEC_VERSION}")
        spec = JobSpec.model_validate(content)
        signal.alarm(math.ceil(spec.timeout_s) + GRACE_S)  # by default SIGALRM kills, whatever call is blocked
        _writer = _open_events(ray.init(), events_file)  # the actor lives as long as this handle
        result = validate_call(pkgutil.resolve_name(spec.function))(spec.context, **spec.arguments)
    except Exception as error:
        traceback.print_exc()
        result = StageResult(name=content["stage"], failure=failure_of(error))
    retry(lambda: (folder / "result.json").write_bytes(result.model_dump_json().encode()))
    sys.exit(0 if result.status == "completed" else 1)


def _open_events(connection: Any, name: str) -> Any:
    """The file lies among this node's logs, which the dashboard serves. So the task needs no shared disk."""
    node = connection.address_info
    file = Path(node["session_dir"], "logs", name)
    file.touch()
    os.environ[FILE_VARIABLE] = str(file)
    writer: Any = ray.remote(num_cpus=0, max_restarts=-1)(EventWriter)
    here = NodeAffinitySchedulingStrategy(node["node_id"], soft=False)
    return writer.options(name=WRITER_NAME, scheduling_strategy=here).remote(str(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
