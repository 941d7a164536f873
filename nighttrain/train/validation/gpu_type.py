"""Whether validation really ran on another type of GPU than training, where it was meant to."""

from nighttrain.cluster.gpus import Gpu
from nighttrain.cluster.model import Layout
from nighttrain.record import Check
from nighttrain.train.settings import ValidationSettings


def check_gpu_type(
    gpus: list[Gpu], trained_on: str, layout: Layout, settings: ValidationSettings, is_one_host: bool
) -> Check:
    """`trained_on` names the trainers' GPUs. One host, as in a rehearsal, has no choice of types."""
    names = sorted({gpu.name for gpu in gpus})
    detail = f"scored on {', '.join(names)}" + (f", trained on {trained_on}" if trained_on else "")
    stated = [group.accelerator for group in layout.groups if group.role != "data" and group.accelerator]
    problem = ""
    if settings.accelerator and not all(gpu.is_a(settings.accelerator) for gpu in gpus):
        problem = f"validation.accelerator is {settings.accelerator}"
    elif len(set(stated)) > 1 and set(names) & set(trained_on.split(", ")):
        problem = f"the cluster file says that they differ ({' and '.join(stated)})"
    passed = is_one_host or not problem
    if not passed:
        detail += f", but {problem}. Check the instance types and labels of the validation nodes."
    return Check(name="validation on its GPU type", passed=passed, detail=detail)
