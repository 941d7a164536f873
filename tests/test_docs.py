"""The manual's examples work."""

import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import typer.main

from nighttrain.cli import app
from nighttrain.common.yaml_file import parse_yaml
from nighttrain.configs.loader import Request, load_settings, parse_assignments
from nighttrain.configs.model import SECTIONS
from nighttrain.configs.plan import make_plan
from nighttrain.configs.preset import presets
from nighttrain.configs.schema import settings_schema
from nighttrain.configs.template import settings_template
from nighttrain.stages import METRICS
from tests.support.docs import PAGES, ROOT, blocks, commands

FILE_ENDINGS = (".parquet", ".csv", ".txt", ".py", ".yaml", ".json", ".jsonl", ".log", ".pt", ".pth")
SOURCE = "".join(file.read_text() for folder in ("nighttrain", "tasks") for file in (ROOT / folder).rglob("*.py"))


def settings_examples():
    texts = [(page.name, text) for page in PAGES for text in blocks(page, "yaml")]
    found = [(name, text) for name, text in texts if parse_yaml(text, name).keys() & {*SECTIONS, *presets()}]
    return [*found, ("examples", (ROOT / "examples/nighttrain.yaml").read_text()), ("init", settings_template())]


@pytest.mark.parametrize(("page", "text"), settings_examples(), ids=lambda value: value[:20])
def test_every_settings_example_loads_and_suits_the_schema(tmp_path, page, text):
    (tmp_path / "nighttrain.yaml").write_text(text)
    assert load_settings(Request("nightly", tmp_path))
    jsonschema.validate(parse_yaml(text, page), settings_schema())


@pytest.mark.parametrize(
    "wrong", [{"train": {"epochs": 0}}, {"ingest/fixed": {"ingest.lodaer": "torch"}}, {"version": 2}]
)
def test_the_schema_finds_mistakes(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, settings_schema())


def parse_command(line):
    command, words = typer.main.get_command(app), shlex.split(line.partition(" > ")[0], comments=True)[1:]
    while words and words[0] in getattr(command, "commands", {}):
        command = command.commands[words.pop(0)]
    given, left_over, _ = command.make_parser(command.context_class(command)).parse_args(words)
    assert not left_over, f"{command.name or 'nighttrain'} does not take {left_over}"
    return command, given


def unknown_settings(text):
    named = re.findall(rf"(?:`|--set '?)({'|'.join(SECTIONS)})\.(\w+)[`=:]", text)
    unknown = {f"{section}.{key}" for section, key in named if key not in SECTIONS[section].model_fields}
    return {name for name in unknown if not name.endswith(FILE_ENDINGS) and not is_metric(name)}


def is_metric(name):
    """Metrics are named as settings are."""
    return name in METRICS.stage_of or f'"{name}"' in SOURCE


def test_these_checks_can_fail():
    for line in ["nighttrain rnu nightly", "nighttrain cluster shwo a.yaml", "nighttrain check nightly twice"]:
        with pytest.raises(AssertionError, match="does not take"):
            parse_command(line)
    mistakes = {f"{section}.no_such_key" for section in SECTIONS}
    assert unknown_settings(" ".join(f"`{name}`" for name in mistakes)) == mistakes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_verbs_that_a_page_names_in_passing_exist(page):
    verbs = typer.main.get_command(app).commands
    for verb, second in re.findall(r"[`(]nighttrain ([a-z]+)(?: ([a-z]+)\b)?", page.read_text()):
        assert verb in verbs
        assert not second or second in getattr(verbs[verb], "commands", [second])


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page) if line.startswith("nighttrain ")])
def test_every_command_parses(line):
    command, given = parse_command(line)
    if name := given.get("name") if command.name in ("run", "check") else None:
        assert load_settings(Request(name, Path.cwd(), overrides=parse_assignments(given.get("assignments", []))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_that_a_page_names_exist(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    assert not unknown_settings(text)


def test_the_settings_page_lists_every_section():
    table = (ROOT / "docs/settings.md").read_text().partition("## Sections")[2].partition("\n## ")[0]
    assert {name for row in table.splitlines() for name in re.findall(r"`(\w+)`", row.partition(" | ")[0])} == {
        *SECTIONS
    }


def test_the_example_project_passes_its_check():
    plan = make_plan(Request("nightly", ROOT / "examples", overrides={"data.generated_rows": 8}))
    assert plan.stages[-1] == "tasks"
    assert {"my_model.py", "my_validation.py", "my_benchmarks.py"} <= {file.name for file in plan.project.files}
