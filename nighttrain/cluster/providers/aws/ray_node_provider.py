"""Ray's node provider for AWS, with two repairs. The head gets this file alone, so it imports nothing of ours."""

import copy
import threading
import time
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

TAG_PAUSES_S = (1, 2, 4, 8)  # EC2 may not know a new instance yet


class NodeProvider(AWSNodeProvider):
    """The config's `one_zone` has the subnets of each node type whose nodes must all be in one of them."""

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)  # type: ignore[no-untyped-call]
        self._launching = threading.Lock()
        self._chosen: dict[str, str] = {}
        self._launched_at = 0.0
        self._wants_all = threading.local()
        self.ec2_fail_fast.meta.client.meta.events.register("provide-client-params.ec2.RunInstances", self._all_or_none)

    def set_node_tags(self, node_id: str, tags: dict[str, str]) -> None:
        """Ray's own batches its calls, and after one failed call every later one waits for ever."""
        for pause_s in (*TAG_PAUSES_S, None):
            try:
                self._create_tags({tag: [node_id] for tag in tags.items()})  # type: ignore[no-untyped-call]
                break
            except (BotoCoreError, ClientError) as error:
                if pause_s is None or "UnauthorizedOperation" in str(error):
                    raise
                time.sleep(pause_s)
        with self.tag_cache_lock:
            self.tag_cache[node_id].update(tags)

    def create_node(self, node_config: dict[str, Any], tags: dict[str, str], count: int) -> dict[str, Any]:
        node_type = tags.get("ray-user-node-type", "")
        if (subnets := self.provider_config["one_zone"].get(node_type)) is None:
            return super().create_node(node_config, tags, count)
        with self._launching:
            if node_type in self._chosen and self._has_nodes(node_type):
                subnets = [self._chosen[node_type]]
            for subnet in subnets:
                self._wants_all.now = True  # a zone with room for only some would leave the rest nowhere to go
                try:
                    created = super().create_node(_in_subnet(node_config, subnet), tags, count)
                except Exception:
                    if subnet == subnets[-1]:
                        raise
                else:
                    self._chosen[node_type], self._launched_at = subnet, time.monotonic()
                    return created
                finally:
                    self._wants_all.now = False
        raise AssertionError("a node type has at least one subnet")

    def _has_nodes(self, node_type: str) -> bool:
        """EC2 lists a new instance only after a while."""
        tags = {"ray-cluster-name": self.cluster_name, "ray-user-node-type": node_type}
        filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
        filters.append({"Name": "instance-state-name", "Values": ["pending", "running"]})
        return time.monotonic() - self._launched_at < 60 or any(self.ec2.instances.filter(Filters=filters))

    def _all_or_none(self, params: dict[str, Any], **_: object) -> None:
        if getattr(self._wants_all, "now", False):
            params["MinCount"] = params["MaxCount"]


def _in_subnet(node_config: dict[str, Any], subnet: str) -> dict[str, Any]:
    config = copy.deepcopy(node_config)
    config["SubnetIds"] = [subnet]
    for card in config.get("NetworkInterfaces", []):
        card["SubnetId"] = subnet
    return config
