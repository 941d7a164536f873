"""Finds the user's `module:function`, and tells its failures from ours."""

import pkgutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nighttrain.errors import NighttrainError, UserCodeError, is_lost_peer


def load_function(name: str) -> Callable[..., Any]:
    with blaming(name):
        function: Callable[..., Any] = pkgutil.resolve_name(name)
    if not callable(function):
        raise UserCodeError(f"{name} is a {type(function).__name__}, not a function")
    return function


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Whatever goes wrong inside is the doing of `name`, unless another rank died under it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, NighttrainError) or is_lost_peer(error):
            raise
        raise UserCodeError(f"{name} raised {type(error).__name__}: {error}{_own_frame(error)}") from error


def _own_frame(error: BaseException) -> str:
    """The innermost line that belongs neither to a library nor to us."""
    libraries = ("site-packages", "/lib/python3", "<", __file__.removesuffix("user_code.py"))
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not any(p in frame.filename for p in libraries)
    ]
    return f" ({frames[-1].filename.rpartition('/')[2]}, line {frames[-1].lineno})" if frames else ""
