"""Fills in `{{env["NAME"]}}` after parsing, one expression at a time.

So no value can add YAML, and a command such as `docker ps --format '{{.Names}}'`, which is not Jinja, does no harm.
"""

import os
import re
from typing import Any

from jinja2 import Undefined, UndefinedError
from jinja2.sandbox import SandboxedEnvironment

from nighttrain.common.yaml_file import parse_documents
from nighttrain.errors import InputError

_EXPRESSION = re.compile(r"\{\{(?:[^{}\n]|\{[^{}\n]*\})*\}\}")
_COMMENT = re.compile(r"^[ \t]*\{#(?:(?!\{#).)*?#\}", re.MULTILINE | re.DOTALL)
_STATEMENT = re.compile(r"^(?:[^#\n]*?[ \t])?(\{%.*)", re.MULTILINE)
_MARKER = re.compile(r"__nighttrain_template_\d+__")


class Unresolved(str):
    """Text that still holds a template. It is an error only where its value is needed."""

    reason: str


class _Variables:
    def __getitem__(self, name: str) -> Any:
        return os.environ.get(name) or Undefined(f"the environment variable {name} is not set")

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if default is None else self[name] or default


def parse_template(text: str, origin: str) -> list[Any]:
    """Returns the file's documents."""
    expressions: dict[str, str] = {}

    def mark(match: re.Match[str]) -> str:
        marker = f"__nighttrain_template_{len(expressions)}__"
        expressions[marker] = match[0]
        return marker

    if not re.search("^apiVersion:", text, re.MULTILINE):  # a manifest's ConfigMap may hold a template of its own
        text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    try:
        documents = parse_documents(_EXPRESSION.sub(mark, text), origin)
    except InputError:
        if statement := _STATEMENT.search(text):
            line = text.count("\n", 0, statement.start()) + 1
            raise InputError(
                f"{origin}, line {line}: {statement[1].strip()[:60]} is a Jinja statement, and those are not run. "
                "Render the file first, and give the result."
            ) from None
        raise
    return [_fill(document, expressions) for document in documents]


def _fill(value: Any, expressions: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {_fill(str(key), expressions): _fill(item, expressions) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, expressions) for item in value]
    if not isinstance(value, str) or not _MARKER.search(value):
        return value
    try:
        return _MARKER.sub(lambda marker: _render(expressions[marker[0]], is_alone=marker[0] == value), value)
    except Exception as error:  # an expression can fail in any way that Python can
        unresolved = Unresolved(_MARKER.sub(lambda marker: expressions.get(marker[0], marker[0]), value))
        unresolved.reason = str(error) if isinstance(error, UndefinedError) else "its template gives no text or number"
        return unresolved


def _render(expression: str, is_alone: bool) -> str:
    """A constant amid other text, such as `{{0}}`, is part of a script."""
    rendered = _JINJA.from_string(expression).render()
    return rendered if is_alone or "env" in expression else expression


def _one_value(value: Any) -> str | float:
    return value if isinstance(value, str | float | int) else float(value)  # `Undefined` raises its own reason


_JINJA = SandboxedEnvironment(finalize=_one_value)
_JINJA.intercepted_binops, _JINJA.binop_table = frozenset(["*", "**"]), {}  # these could fill the memory
_JINJA.globals = {"env": _Variables()}
_JINJA.filters["int"] = int  # Jinja's own gives 0 for what is no number
