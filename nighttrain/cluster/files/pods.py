"""What a Kubernetes pod template says of its node: quantities, and the hardware that it selects."""

import math
import re
from decimal import Decimal

from nighttrain.cluster.files.instance_types import InstanceType, look_up
from nighttrain.cluster.files.section import Section

# Parsed here, since a file can be read and rehearsed without the Kubernetes client.
_QUANTITY = re.compile(r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d\d?)?)([numkMGTPE]|[KMGTPE]i|)")
_UNITS = {unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)} | {
    f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)
}
_INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
# GKE, EKS, AKS, Karpenter and NVIDIA's feature discovery each have their own labels, and so do most teams.
_GPU_LABEL = re.compile(r"accelerator|gpu|instance-type", re.IGNORECASE)
_GPU_NAME = re.compile(
    r"(?<![A-Z0-9])(RTX-PRO-6000|G[BH]\d00|[ABH]\d{2,4}G?|L[24]0S?|L4|T4G?|[PV]100|P4|K80)(?![A-Z0-9])"
)


def parse_quantity(value: object) -> Decimal | None:
    """None if it is not one."""
    match = _QUANTITY.fullmatch(str(value).strip())
    return Decimal(match[1]) * _UNITS[match[2]] if match else None


def quantity(section: Section, key: str) -> int | None:
    """Rounded up, as KubeRay does."""
    if (text := section.text(key)) is None:
        return None
    if (amount := parse_quantity(text)) is None:
        fix = "Render the file with envsubst first" if "$" in text else "Write a quantity, such as 2, 500m or 16Gi"
        raise section.error(key, "", fix)
    return math.ceil(amount)


def instance_types(pod: Section) -> list[str]:
    """Those that the pod may run on. Empty if it does not say."""
    choices = [
        [name for label in _INSTANCE_TYPE_LABELS for name in allowed.get(label, [])] for allowed in _placements(pod)
    ]
    return list(dict.fromkeys(name for names in choices for name in names)) if all(choices) else []


def known_type(name: str, pod: Section) -> InstanceType | None:
    return pod.context.instance_types.get(name) or look_up(name)


def accelerator(pod: Section) -> str | None:
    """Ray's name for the GPU type, if every node that the pod may run on has the same."""
    found = {_accelerator_of(allowed, pod) for allowed in _placements(pod)}
    return found.pop() if len(found) == 1 else None


def _accelerator_of(allowed: dict[str, list[str]], pod: Section) -> str | None:
    for label, values in allowed.items():
        names = {_named_by(label, value, pod) for value in values}
        if len(names) == 1 and (name := names.pop()):
            return name
    return None


def _named_by(label: str, value: str, pod: Section) -> str | None:
    if label.endswith("/instance-family"):  # every size of an EC2 family has the same type of GPU
        sizes = (look_up(f"{value}.{size}xlarge") for size in (8, 24, 48))
        return next((size.accelerator for size in sizes if size), None)
    if label in _INSTANCE_TYPE_LABELS and (known := known_type(value, pod)):
        return known.accelerator
    match = _GPU_NAME.search(value.upper()) if _GPU_LABEL.search(label) and "$" not in value else None
    return match[1] if match else None


def _placements(pod: Section) -> list[dict[str, list[str]]]:
    """For each of the alternatives that its affinity allows, the values that a node's labels may have."""
    selector = {label: [str(value)] for label, value in pod.section("nodeSelector").content.items()}
    affinity = pod.section("affinity").section("nodeAffinity")
    terms = affinity.section("requiredDuringSchedulingIgnoredDuringExecution").sections("nodeSelectorTerms")
    placements = []
    for term in terms:
        rules = [rule for rule in term.sections("matchExpressions") if rule.text("operator") == "In"]
        placements.append({rule.text("key") or "": rule.names("values") for rule in rules} | selector)
    return placements or [selector]
