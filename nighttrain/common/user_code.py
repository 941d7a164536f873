"""Finds the user's `module:function`, and tells its failures from ours."""

import pkgutil
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nighttrain.errors import NighttrainError, UserCodeError, gpu_fault_behind, is_lost_peer


def load_attribute(name: str) -> Any:
    with blaming(name):
        return pkgutil.resolve_name(name)


def load_function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = load_attribute(name)
    if not callable(function):
        raise UserCodeError(f"{name} is a {type(function).__name__}, not a function")
    return function


@contextmanager
def blaming(name: str, remote_traceback: str = "") -> Iterator[None]:
    """Whatever goes wrong inside is the doing of `name`, unless another rank or a GPU died under it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, NighttrainError) or is_lost_peer(error) or gpu_fault_behind(error):
            raise
        frames = [(one.filename, one.lineno) for one in own_frames(error)]
        frames += [one for one in re.findall(r'File "(.*)", line (\d+)', remote_traceback) if is_own_file(one[0])]
        place = "".join(f" ({Path(file).name}, line {line})" for file, line in frames[-1:])
        raise UserCodeError(f"{name} raised {type(error).__name__}: {error}{place}") from error


def own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Outermost first."""
    return [frame for frame in traceback.extract_tb(error.__traceback__) if is_own_file(frame.filename)]


def is_own_file(path: str) -> bool:
    """Whether it belongs neither to a library nor to us."""
    libraries = ("site-packages", "/lib/python3", "<", "/nighttrain_observer/", f"{Path(__file__).parents[1]}/")
    return path.endswith(".py") and not any(part in path for part in libraries)


def frame_text(frame: traceback.FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}: {frame.line}"
