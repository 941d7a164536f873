"""Object store use over the whole cluster. Ray has only a private API for it."""

from typing import NamedTuple

import ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address


class StoreUse(NamedTuple):
    used_bytes: int
    spilled_bytes: int
    """Since the cluster started."""


def object_store_use() -> StoreUse:
    state = get_state_from_address(ray.get_runtime_context().gcs_address)
    stats = get_memory_info_reply(state, timeout_seconds=10).store_stats
    return StoreUse(stats.object_store_bytes_used, stats.spilled_bytes_total)
