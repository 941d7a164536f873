"""Wraps a library's function once the script imports it. The observer itself imports neither Ray nor torch."""

from __future__ import annotations

import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


class Patcher:
    """A finder on `sys.meta_path`, which leaves the finding to the others."""

    def __init__(self, missing: dict[str, str]) -> None:
        self._missing = missing
        """Gets each hook that has moved, with what it was for."""
        self._waiting: dict[str, list[Callable[[ModuleType], None]]] = defaultdict(list)

    def on_import(self, module: str, purpose: str, action: Callable[[Any], object]) -> None:
        def act(loaded: ModuleType) -> None:
            try:
                action(loaded)
            except Exception as error:
                self._missing[f"{module} ({error})"] = purpose

        def check_it_exists(loaded: ModuleType) -> None:
            path = Path(next(iter(getattr(loaded, "__path__", [""]))), *module.split(".")[1:])
            if not path.is_dir() and not path.with_suffix(".py").exists():
                self._missing[module] = purpose

        self._after(module, act)
        if "." in module:
            self._after(module.partition(".")[0], check_it_exists)

    def wrap(self, target: str, purpose: str, wrapper: Callable[..., Any]) -> None:
        """`target` is `module:function` or `module:Class.method`. `wrapper` gets the original, then its arguments."""
        module, _, qualified_name = target.partition(":")
        *classes, name = qualified_name.split(".")

        def replace(loaded: ModuleType) -> None:
            owner = functools.reduce(getattr, classes, loaded)
            original = getattr(owner, name)

            @functools.wraps(original)
            def observed(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            setattr(owner, name, observed)
            for package in itertools.accumulate(module.split("."), "{}.{}".format):  # which may export it again
                if vars(sys.modules[package]).get(name) is original:
                    setattr(sys.modules[package], name, observed)

        self.on_import(module, purpose, replace)

    def _after(self, module: str, action: Callable[[ModuleType], None]) -> None:
        if module in sys.modules:
            action(sys.modules[module])
        else:
            self._waiting[module].append(action)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                for action in self._waiting.pop(module.__name__, []):
                    action(module)

            spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]
