"""Writes the manual's reference pages from the code: `make reference`."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import typer.main
import yaml

from nighttrain.cli import app
from nighttrain.configs.model import RunSettings
from nighttrain.configs.preset import presets
from nighttrain.stages import METRICS

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
Schema = dict[str, Any]

KINDS = {"string": "text", "object": "mapping", "array": "list"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


class DocumentedMetric(NamedTuple):
    unit: str
    better: str
    role: str
    meaning: str


def metrics_by_stage() -> dict[str, Any]:
    stages = yaml.safe_load((HERE / "metrics.yaml").read_text(encoding="utf-8"))
    for stage in stages.values():
        stage["metrics"] = {
            name: DocumentedMetric(*one["is"], one["meaning"]) for name, one in stage["metrics"].items()
        }
    return stages


def settings_by_section() -> dict[str, list[list[str]]]:
    schema = RunSettings.model_json_schema()
    definitions, sections = schema["$defs"], {}
    for name, field in sorted(schema["properties"].items()):
        if "$ref" in field:
            sections[name] = list(_keys_inside(name, field, definitions))
        else:
            sections[name] = list(_setting(name, field, definitions))
    return sections


def _setting(key: str, field: Schema, definitions: Schema, is_required: bool = False) -> Iterator[list[str]]:
    default = field.get("default")
    shown = "" if default in (None, [], {}) else f"`{default if isinstance(default, str) else json.dumps(default)}`"
    yield [f"`{key}`", _kind(field), "required" if is_required else shown, field["description"]]
    yield from _keys_inside(key, field, definitions)


def _keys_inside(key: str, field: Schema, definitions: Schema) -> Iterator[list[str]]:
    """Of a section, or of each item of a list or a mapping."""
    if "items" in field:
        yield from _keys_inside(f"{key}[]", field["items"], definitions)
    elif isinstance(field.get("additionalProperties"), dict):
        yield from _keys_inside(f"{key}.NAME", field["additionalProperties"], definitions)
    elif "$ref" in field:
        model = definitions[field["$ref"].rpartition("/")[2]]
        for name, inner in model["properties"].items():
            yield from _setting(f"{key}.{name}", inner, definitions, name in model.get("required", ()))


def _kind(field: Schema) -> str:
    if "anyOf" in field:
        return " or ".join(_kind(one) for one in field["anyOf"] if one.get("type") != "null")
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "enum" in field.get("items", {}):
        return f"list of {_kind(field['items'])}"
    kind = field.get("type", "object")
    bounds = [f"{sign}\N{NO-BREAK SPACE}{field[name]:,}" for name, sign in BOUNDS.items() if name in field]
    return ", ".join([KINDS.get(kind, kind), *bounds])


def commands(command: Any, path: str = "nighttrain") -> Iterator[dict[str, Any]]:
    """Typer has Click's classes in a private module, hence the `Any`."""
    inner = getattr(command, "commands", {})
    if not inner or command.invoke_without_command:
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        usage = [one.name.upper() if one.required else f"[{one.name.upper()}]" for one in arguments]
        options = ["[OPTIONS]"] if len(arguments) < len(command.params) else []
        yield {
            "name": path,
            "usage": " ".join([path, *usage, *options]),
            "help": inspect.cleandoc(command.help),
            "parameters": [_parameter(one) for one in command.params],
        }
    for name, one in inner.items():
        yield from commands(one, f"{path} {name}")


def _parameter(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        names = [parameter.name.upper()]
    elif parameter.is_flag:
        names = [*parameter.opts, *parameter.secondary_opts]
    else:
        names = [f"{option} {parameter.metavar or parameter.name.upper()}" for option in parameter.opts]
    default = parameter.opts[0] if parameter.default is True else parameter.default
    sentence = f" The default is `{default}`." if default else ""
    return [", ".join(f"`{name}`" for name in names), parameter.help + sentence]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"\s*\n\s*", " ", cell).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(heading), "|---" * len(heading) + "|", *map(line, rows)])


def pages() -> dict[Path, str]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    facts = {
        "table": table,
        "sections": settings_by_section(),
        "commands": list(commands(typer.main.get_command(app))),
        "deployments": presets().values(),
        "stages": metrics_by_stage(),
        "optional": METRICS.occasional,
    }
    return {
        DOCS / name: "<!-- Generated by `make reference`. Edit the code, or the files in manual/. -->\n\n"
        + templates.get_template(name).render(facts)
        for name in templates.list_templates()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
