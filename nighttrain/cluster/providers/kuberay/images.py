"""What can be known of the pods' Ray and Python before they start. The nodes are asked again once they have."""

import importlib.metadata
import re

from packaging.version import Version

from nighttrain.cluster.jobs.inspection import OLDEST_PYTHON
from nighttrain.cluster.requirements import node_requirements
from nighttrain.errors import InputError

_RAY_IMAGE = re.compile(r"(?:^|/)(?:rayproject|anyscale)/ray(?:-ml|-llm)?:([^@]+)")
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_FIX = "Set kuberay.image to one that is built from nighttrain's Dockerfile, as in docs/kubernetes.md."


def ray_version(images: dict[str, str | None], stated: object) -> str:
    """Refuses images on which stages cannot run. A tag is believed before the file's rayVersion."""
    rays: dict[str, str] = {}
    pythons: dict[str, str] = {}
    for title, image in images.items():
        if not image or "$" in image:
            raise InputError(f"The image of {title} is {image or 'missing'}. Render the file with envsubst. {_FIX}")
        tag = found[1] if (found := _RAY_IMAGE.search(image)) else ""
        if ray := _VERSION.match(tag):
            rays[ray[0]] = f"the image {image} of {title}"
        if python := re.search(r"-py3(\d+)", tag):
            pythons[f"3.{python[1]}"] = f"the image {image} of {title}"
    if not rays and (ray := _VERSION.match(str(stated))):
        rays[ray[0]] = "the file's rayVersion"

    wanted = next(one.specifier for one in node_requirements() if one.name == "ray")
    problems = [f"{where} says Ray {ray}, and needs {wanted}" for ray, where in rays.items() if ray not in wanted]
    problems += [
        f"{where} says Python {python}, and needs {OLDEST_PYTHON} or later"
        for python, where in pythons.items()
        if Version(python) < OLDEST_PYTHON
    ]
    problems += [
        f"all nodes need the same {name}, but {' and '.join(found.values())} differ"
        for name, found in {"Ray": rays, "Python": pythons}.items()
        if len(found) > 1
    ]
    if problems:
        raise InputError(f"The cluster cannot run nighttrain's jobs: {'; '.join(problems)}. {_FIX}")
    return next(iter(rays), importlib.metadata.version("ray"))
