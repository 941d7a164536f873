"""The JSON Schema of a settings file. It allows what the loader allows, which is more than the model's types say."""

from typing import Any

from nighttrain.configs.loader import SETTINGS_VERSION
from nighttrain.configs.model import SECTIONS, RunSettings
from nighttrain.configs.preset import SHORT_NAMES, presets

# These also take text, such as 64k, `4..1GiB` or `gloo, shm`.
WRITTEN_FREELY = {
    "p2p": (
        *("transports", "sizes", "directions", "operations", "channels", "patterns"),
        *("bytes_per_size", "staging_size", "chunk_size", "gpu_staging_size"),
    ),
    "aws": ("subnets", "security_groups"),
    "ab": ("metrics",),
    "prefect": ("deployments",),
}


def settings_schema() -> dict[str, Any]:
    schema = RunSettings.model_json_schema()
    definitions = schema["$defs"]
    keys: dict[str, Any] = {name: schema["properties"][name] for name in ("jobs", "stages")}
    keys["stages"]["anyOf"].append({"type": "string"})
    keys["jobs"]["type"] = ["object", "null"]
    del definitions["JobSettings"]["required"]  # a deployment's section may change one key of a job
    for variable in definitions["JobSettings"]["properties"]["env"]["patternProperties"].values():
        variable["type"] = ["string", "integer", "null"]
    for name, model in SECTIONS.items():
        section = definitions[model.__name__]
        section["type"] = ["object", "null"]  # all of its keys may be commented out
        for key, field in section["properties"].items():
            if key in WRITTEN_FREELY.get(name, ()):
                section["properties"][key] = {part: field.get(part) for part in ("description", "default")}
            keys[f"{name}.{key}"] = {"$ref": f"#/$defs/{model.__name__}/properties/{key}"}
        keys[name] = {"$ref": f"#/$defs/{model.__name__}"}
    definitions["Deployment"] = {"type": ["object", "null"], "properties": keys, "additionalProperties": False}
    deployments = {name: {"$ref": "#/$defs/Deployment"} for name in [*presets(), *SHORT_NAMES]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "nighttrain settings",
        **definitions["Deployment"],
        "properties": {"version": {"const": SETTINGS_VERSION}, **keys, **deployments},
        "$defs": definitions,
    }
