"""Whether the installed torch can use this machine's GPUs.

No CUDA context is made, so this takes no memory on GPUs that others are using.
"""

import contextlib
import re

import torch

from nighttrain.cluster.machine import ask_driver
from nighttrain.errors import InfrastructureError, InputError, NighttrainError

OLDEST_DRIVERS = {"12": 525, "13": 580}
"""By CUDA's major version."""
BUILDS = "https://download.pytorch.org/whl"


def require_cuda() -> None:
    """Starts CUDA, or raises an error that names the fix."""
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        raise InputError(f"{build} is built without CUDA; install a CUDA build")
    try:
        torch.cuda.init()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise _why_not_started(build, error) from error
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        if not _has_kernels(torch.cuda.get_arch_list(), gpu.major, gpu.minor):
            fitting = f"the CUDA 12.6 build from {BUILDS}/cu126" if (gpu.major, gpu.minor) < (7, 5) else "a newer build"
            raise InputError(
                f"{build} has no kernels for the {gpu.name} (compute capability {gpu.major}.{gpu.minor}); "
                f"install {fitting}, or leave that GPU out of CUDA_VISIBLE_DEVICES"
            )


def _why_not_started(build: str, error: Exception) -> NighttrainError:
    """The driver's version only explains a failure: with NVIDIA's compatibility package, an old one will do."""
    driver, major = "", (torch.version.cuda or "").partition(".")[0]
    with contextlib.suppress(OSError, IndexError):
        driver = ask_driver("driver_version")[0]
    oldest, number = OLDEST_DRIVERS.get(major), re.match(r"\d+", driver)
    reason = " ".join(str(error).split())[:300]
    if "too old" in reason or (number and oldest and int(number[0]) < oldest):
        return InputError(
            f"the NVIDIA driver{driver and ' '}{driver} is too old for {build}, which is built for CUDA "
            f"{torch.version.cuda}; install {f'driver {oldest} or later' if oldest else 'a newer driver'}, "
            f"or a torch for an older CUDA from {BUILDS}"
        )
    if "no NVIDIA driver" in reason:
        return InputError(
            "Ray offers GPUs, but CUDA finds no NVIDIA driver; install one, or if they are logical, "
            "set cluster.logical_gpus=true"
        )
    if "Error 802" in reason:  # "system not yet initialized"
        return InfrastructureError(f"CUDA does not start; on NVSwitch machines, start nvidia-fabricmanager: {reason}")
    return InfrastructureError(f"CUDA does not start: {reason}")


def _has_kernels(architectures: list[str], major: int, minor: int) -> bool:
    """Machine code (sm_80) runs on later GPUs of its major version, and PTX (compute_80) on all later ones."""
    built = [(kind, divmod(int(number), 10)) for kind, number in re.findall(r"(sm|compute)_(\d+)", str(architectures))]
    fitting = [(kind, its) for kind, its in built if its <= (major, minor) and (kind == "compute" or its[0] == major)]
    return bool(fitting) or not built  # ROCm names its own
