"""The names of torchvision's classifiers, read from its source: importing it would make `check` take seconds."""

import functools
import importlib.util
import re
from pathlib import Path

TRANSFORMING_INPUT = ("googlenet", "inception_v3")
"""Their published weights learnt on another scale than ImageNet's, to which `transform_input` converts."""


@functools.cache
def torchvision_names() -> list[str]:
    package = importlib.util.find_spec("torchvision")
    if package is None or package.origin is None:
        return []
    sources = (file.read_text() for file in (Path(package.origin).parent / "models").glob("*.py"))
    builder = re.compile(r"^@register_model\(\)$.*?^def (\w+)\(", re.MULTILINE | re.DOTALL)
    return sorted(name for source in sources for name in builder.findall(source))
