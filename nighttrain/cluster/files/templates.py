"""Fills in `{{env["NAME"]}}` by matching text, after parsing: nothing is evaluated, and no value can add YAML."""

import os
import re
from typing import Any

from nighttrain.errors import InputError
from nighttrain.yaml_file import parse_yaml

_EXPRESSION = re.compile(r"\{\{(?:[^{}\n]|\{[^{}\n]*\})*\}\}")
_COMMENT = re.compile(r"^[ \t]*\{#(?:(?!\{#).)*?#\}", re.MULTILINE | re.DOTALL)
_STATEMENT = re.compile(r"^(?:[^#\n]*?[ \t])?(\{%.*)", re.MULTILINE)
_MARKER = re.compile(r"__nighttrain_template_(\d+)__")
_LITERAL = r"""("[^"]*"|'[^']*'|\d+)"""
_VARIABLE = re.compile(
    rf"""env(?: \[\s*["'](\w+)["']\s*\] | \.get\(\s*["'](\w+)["']\s*(?:,\s*{_LITERAL}\s*)?\) | \.(\w+) )
        (?: \s*\|\s*default\(\s*{_LITERAL}\s*\) | \s+or\s+{_LITERAL} )?
        (?: \s*\|\s*(?:int|string) )?""",
    re.VERBOSE,
)


class Unresolved(str):
    """Text that still holds a template. It is an error only where its value is needed."""

    reason: str


def parse_template(text: str, origin: str) -> Any:
    expressions: list[str] = []

    def mark(match: re.Match[str]) -> str:
        expressions.append(match[0])
        return f"__nighttrain_template_{len(expressions) - 1}__"

    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    try:
        content = parse_yaml(_EXPRESSION.sub(mark, text), origin)
    except InputError:
        if statement := _STATEMENT.search(text):
            line = text.count("\n", 0, statement.start()) + 1
            raise InputError(
                f"{origin}, line {line}: {statement[1].strip()[:60]} is a Jinja statement, and those are not run. "
                "Render the file first, and give the result."
            ) from None
        raise
    return _fill(content, {str(index): expression for index, expression in enumerate(expressions)})


def _fill(value: Any, expressions: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {_fill(str(key), expressions): _fill(item, expressions) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, expressions) for item in value]
    if not isinstance(value, str):
        return value
    reasons = []

    def replace(marker: re.Match[str]) -> str:
        expression = expressions.get(marker[1], marker[0])
        try:
            return _look_up(expression)
        except LookupError as error:
            reasons.append(str(error))
            return expression

    text = _MARKER.sub(replace, value)
    if not reasons:
        return text
    unresolved = Unresolved(text)
    unresolved.reason = reasons[0]
    return unresolved


def _look_up(expression: str) -> str:
    match = _VARIABLE.fullmatch(expression.strip("{}").strip("- \t"))
    if not match:
        raise LookupError('only templates of the form {{env["NAME"]}} are filled in')
    name, default = match[1] or match[2] or match[4], match[3] or match[5] or match[6]
    if value := os.environ.get(name):
        return value
    if default is None:
        raise LookupError(f"the environment variable {name} is not set")
    return default.strip("\"'")
