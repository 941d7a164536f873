"""The settings file that `nighttrain init` writes: every key, commented out, with its help and its default."""

import json
import textwrap

from nighttrain.configs.model import SECTIONS

HEADER = """\
# Settings for nighttrain. Uncomment what you want to change; the values shown are the defaults.
# Paths are relative to this file. `nighttrain check nightly` shows what a run would do.

version: 1

## To run your own script every night, uncomment these five lines. Without `stages`, it runs after the built-in stages.
# stages: [mine]
# jobs:
#   mine:
#     run: python train.py
#     metrics: {loss: lower}
"""

FOOTER = """
# A section named after a deployment applies to it alone, and wins over its preset.
# ingest/fixed:
#   ingest:
#     loader: reference
"""


def settings_template() -> str:
    lines = []
    for name, section in SECTIONS.items():
        lines += ["", f"{name}:"]
        defaults = section().model_dump(mode="json")
        for key, field in section.model_fields.items():
            lines += textwrap.wrap(field.description or "", 116, initial_indent="  ## ", subsequent_indent="  ## ")
            lines.append(f"  # {key}: {json.dumps(defaults[key], ensure_ascii=False)}")
    return HEADER + "\n".join(lines) + "\n" + FOOTER
