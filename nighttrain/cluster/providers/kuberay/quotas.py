"""Compares what a cluster asks for with the ResourceQuotas of its namespace."""

from collections import defaultdict
from decimal import Decimal

from nighttrain.cluster.files.pods import parse_quantity
from nighttrain.cluster.providers.kuberay.api import Object, name_of
from nighttrain.errors import InputError

Pods = list[tuple[Object, int]]
"""Each kind of pod, and how many there are."""


def check_quotas(quotas: list[Object], needed: Pods, most: Pods) -> list[str]:
    """What others use is only worth a note: they may have finished by tonight, or be a dead run that we will reap."""
    notes, exceeded = [], []
    asked, at_most = _usage(needed), _usage(most)
    for quota in quotas:
        if quota["spec"].keys() & {"scopes", "scopeSelector"}:  # it may not count these pods
            continue
        for key, limit in quota["spec"].get("hard", {}).items():
            resource = {"cpu": "requests.cpu", "memory": "requests.memory", "count/pods": "pods"}.get(key, key)
            hard, used = parse_quantity(limit) or 0, quota.get("status", {}).get("used", {}).get(key, "0")
            allows = f"ResourceQuota {name_of(quota)} allows {limit} of {key}"
            if asked[resource] > hard:
                exceeded.append(f"The {allows}, and the cluster needs {_shown(asked[resource])}.")
            elif asked[resource] and asked[resource] + (parse_quantity(used) or 0) > hard:
                notes.append(f"The {allows}, of which {used} is in use. The cluster needs {_shown(asked[resource])}.")
            elif at_most[resource] > hard:
                notes.append(f"The {allows}, so not every group can reach its maximum.")
    if exceeded:
        raise InputError(f"{' '.join(exceeded)} Raise the quota, or make the cluster smaller.")
    return notes


def _usage(pods: Pods) -> dict[str, Decimal]:
    usage: dict[str, Decimal] = defaultdict(Decimal)
    for pod, count in pods:
        usage["pods"] += count
        for container in pod["spec"]["containers"]:
            limits, requests = (container.get("resources", {}).get(kind, {}) for kind in ("limits", "requests"))
            for kind, amounts in {"limits": limits, "requests": limits | requests}.items():
                for resource, amount in amounts.items():
                    usage[f"{kind}.{resource}"] += count * (parse_quantity(amount) or 0)
    return usage


def _shown(amount: Decimal) -> str:
    return f"{float(amount) / 2**30:.4g}Gi" if amount >= 2**20 else f"{float(amount):g}"
