"""What a cluster can say about a stage that hung or broke. It may be unable to say anything."""

import contextlib
import re

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.common.redaction import redact
from nighttrain.errors import InfrastructureError

HEAD_LOGS = ("monitor.log", "gcs_server.out")
LOG_LINES = 500


def unmet_demand(api: JobsApi) -> list[str]:
    """The resources that work is waiting for, in the autoscaler's words."""
    with contextlib.suppress(InfrastructureError):
        demands = re.search(r"Demands:\n((?: .*\n?)+)", api.autoscaler_status())
        return [line.strip() for line in demands[1].splitlines() if "{" in line] if demands else []
    return []


def cluster_log(api: JobsApi) -> str:
    """The autoscaler's status and the end of the head's own logs, which go with the cluster."""
    parts = []
    try:
        parts.append(api.autoscaler_status())
        for head in (node for node in api.live_nodes() if node["is_head_node"]):
            for name in HEAD_LOGS:
                parts += [f"==== {name}", api.node_file(head["node_id"], name, LOG_LINES).decode(errors="replace")]
    except InfrastructureError as error:
        parts.append(str(error))
    return redact("\n".join(parts))
