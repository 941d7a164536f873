"""The CPUs and GPUs of AWS and GCP instance types, from the rules by which they are named."""

import re

from pydantic import Field

from nighttrain.common.settings import Settings


class InstanceType(Settings):
    """What one node has."""

    cpus: int = Field(ge=0)
    """The number of virtual CPUs."""
    gpus: int = Field(default=0, ge=0)
    """The number of GPUs."""
    accelerator: str | None = None
    """Ray's name for the GPU type, such as `T4`, `A10G` or `H100`."""


def look_up(name: str) -> InstanceType | None:
    return _aws(name) or _gcp(name) or _anyscale_shape(name)


def cloud_of(name: str) -> str | None:
    if re.fullmatch(r"[a-z][a-z\d-]*\.[a-z\d-]+", name):
        return "aws"
    return "gcp" if _gcp(name) else None


def accelerator_name(name: str) -> str:
    """Ray's name for a GPU that GCP or Anyscale names: nvidia-tesla-t4 is T4."""
    short = re.sub(r"^(nvidia-)?(tesla-)?|(-mega)?(-\d+gb?)?(-vws)?$", "", name)
    return short.upper() if name.islower() else name


_AWS_CPU_FAMILY = re.compile(r"([cmr][3-9]|t[2-9]|i[2-9]|x[128]|z1|d[23]|h1|im4|is4)[a-z]*(-flex)?")
_AWS_XLARGES = {1, 2, 3, 4, 6, 8, 9, 10, 12, 16, 18, 24, 32, 48, 96}
_AWS_IRREGULAR_CPUS = {"c4.8xlarge": 36, "d2.8xlarge": 36}
_ONE_GPU = {1: 1, 2: 1, 4: 1, 8: 1, 16: 1}
_G5_SIZES = {**_ONE_GPU, 12: 4, 24: 4, 48: 8}
# Per family: the accelerator, and the GPUs of each size. A size counts xlarges, of four CPUs each.
_AWS_GPU_FAMILIES = {
    "g4dn": ("T4", {**_ONE_GPU, 12: 4}),
    "g5": ("A10G", _G5_SIZES),
    "g6": ("L4", _G5_SIZES),
    "gr6": ("L4", {4: 1, 8: 1}),
    "g6e": ("L40S", _G5_SIZES),
    "g7e": ("RTX-PRO-6000", {2: 1, 4: 1, 8: 1, 12: 2, 24: 4, 48: 8}),
    "p2": ("K80", {1: 1, 8: 8, 16: 16}),
    "p3": ("V100", {2: 1, 8: 4, 16: 8}),
    "p3dn": ("V100", {24: 8}),
    "p4d": ("A100", {24: 8}),
    "p4de": ("A100", {24: 8}),
    "p5": ("H100", {4: 1, 48: 8}),
    "p5e": ("H200", {48: 8}),
    "p5en": ("H200", {48: 8}),
    "p6-b200": ("B200", {48: 8}),
    "p6-b300": ("B300", {48: 8}),
}


def _aws(name: str) -> InstanceType | None:
    if name == "g4dn.metal":
        return InstanceType(cpus=96, gpus=8, accelerator="T4")
    family, _, size = name.partition(".")
    match = re.fullmatch(r"(\d{0,2})xlarge|metal-(\d{1,2})xl", size)
    xlarges = int(match[1] or match[2] or 1) if match else 0
    if family in _AWS_GPU_FAMILIES:
        accelerator, gpus = _AWS_GPU_FAMILIES[family]
        return InstanceType(cpus=4 * xlarges, gpus=gpus[xlarges], accelerator=accelerator) if xlarges in gpus else None
    if not _AWS_CPU_FAMILY.fullmatch(family):
        return None
    if xlarges in _AWS_XLARGES:
        return InstanceType(cpus=_AWS_IRREGULAR_CPUS.get(name, 4 * xlarges))
    small = {"medium": 1, "large": 2}
    if family.startswith("t"):
        small = dict.fromkeys(["nano", "micro", "small"], 1 if family == "t2" else 2) | {"medium": 2, "large": 2}
    return InstanceType(cpus=small[size]) if size in small else None


_GCP_CPU_TYPE = re.compile(
    r"(?:(?:[cehmntz]\d[ad]?)-(?:standard|highmem|highcpu|megamem|ultramem)|(?:[en]\dd?-)?custom)-(\d{1,4})"
    r"(?:-\d+(?:-ext)?|-lssd|-metal)?"
)
_GCP_SHARED_CORE = {"e2-micro": 2, "e2-small": 2, "e2-medium": 2, "f1-micro": 1, "g1-small": 1}
_GCP_GPU_TYPES = {
    **{f"a2-{kind}gpu-{gpus}g": (12 * gpus, gpus, "A100") for kind in ("high", "ultra") for gpus in (1, 2, 4, 8)},
    "a2-megagpu-16g": (96, 16, "A100"),
    **{f"a3-highgpu-{gpus}g": (26 * gpus, gpus, "H100") for gpus in (1, 2, 4, 8)},
    "a3-megagpu-8g": (208, 8, "H100"),
    "a3-edgegpu-8g": (208, 8, "H100"),
    "a3-ultragpu-8g": (224, 8, "H200"),
    "a4-highgpu-8g": (224, 8, "B200"),
    **{f"g2-standard-{cpus}": (cpus, max(1, cpus // 12), "L4") for cpus in (4, 8, 12, 16, 24, 48, 96)},
    "g2-standard-32": (32, 1, "L4"),
    **{f"g4-standard-{48 * gpus}": (48 * gpus, gpus, "RTX-PRO-6000") for gpus in (1, 2, 4, 8)},
}


def _gcp(name: str) -> InstanceType | None:
    # Anyscale appends the attached GPUs: n1-standard-64-nvidia-tesla-t4-4.
    if attached := re.fullmatch(r"(.{1,40}?)-(nvidia-.+)-(\d{1,2})", name):
        machine = _gcp(attached[1])
        return machine and InstanceType(
            cpus=machine.cpus, gpus=int(attached[3]), accelerator=accelerator_name(attached[2])
        )
    if name in _GCP_GPU_TYPES:
        cpus, gpus, accelerator = _GCP_GPU_TYPES[name]
        return InstanceType(cpus=cpus, gpus=gpus, accelerator=accelerator)
    if match := _GCP_CPU_TYPE.fullmatch(name):
        return InstanceType(cpus=int(match[1]))
    return InstanceType(cpus=_GCP_SHARED_CORE[name]) if name in _GCP_SHARED_CORE else None


def _anyscale_shape(name: str) -> InstanceType | None:
    """Anyscale's own names: 8CPU-32GB, 8CPU-32GB-1xT4."""
    match = re.fullmatch(r"(\d{1,4})CPU-\d+GB(?:-(\d{1,2})x(\w+))?", name)
    return InstanceType(cpus=int(match[1]), gpus=int(match[2] or 0), accelerator=match[3]) if match else None
