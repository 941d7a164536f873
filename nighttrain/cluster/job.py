"""A stage's process on the Ray head: `python -m nighttrain.cluster.job FOLDER [ENDPOINT]`."""

import json
import math
import pkgutil
import signal
import sys
import traceback

import ray
from pydantic import validate_call

from nighttrain.cluster.blame import failure_of
from nighttrain.cluster.spec import SPEC_VERSION, JobSpec
from nighttrain.errors import InputError
from nighttrain.record import StageResult
from nighttrain.storage import Location, patiently

GRACE_S = 30


def main(uri: str, endpoint: str | None = None) -> None:
    folder = Location(uri=uri, endpoint=endpoint)
    content = json.loads(patiently((folder / "spec.json").read_bytes))
    try:
        if content["version"] != SPEC_VERSION:
            raise InputError(f"the job spec has version {content['version']}; the cluster reads {SPEC_VERSION}")
        spec = JobSpec.model_validate(content)
        signal.alarm(math.ceil(spec.timeout_s) + GRACE_S)  # by default SIGALRM kills, whatever call is blocked
        ray.init()
        result = validate_call(pkgutil.resolve_name(spec.function))(spec.context, **spec.arguments)
    except Exception as error:
        traceback.print_exc()
        result = StageResult(name=content["stage"], failure=failure_of(error))
    patiently(lambda: (folder / "result.json").write_bytes(result.model_dump_json().encode()))
    sys.exit(0 if result.status == "completed" else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
