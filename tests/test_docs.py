"""The manual's examples work."""

import contextlib
import inspect
import os
import re
import shlex
import shutil
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest
import torch
import torchvision
import typer.main
from typer.testing import CliRunner

from manual import reference
from nighttrain.cli import app
from nighttrain.cluster.scripts.settings import JobSettings
from nighttrain.common.yaml_file import parse_yaml
from nighttrain.configs.loader import KEYS, Request, load_settings, parse_assignments
from nighttrain.configs.model import SECTIONS, RunSettings
from nighttrain.configs.plan import make_plan
from nighttrain.configs.preset import presets
from nighttrain.configs.schema import settings_schema
from nighttrain.configs.template import settings_template
from nighttrain.record import Metric, StageResult
from nighttrain.stages import METRICS
from nighttrain.stages.job import own_job
from nighttrain.storage import Location
from nighttrain.train.checkpoints.store import CheckpointStore
from tests.support.data import RECIPE, picture, write_folders
from tests.support.docs import PAGES, ROOT, blocks, commands, follow, unlike_the_manual
from tests.support.records import SLOW_DECODING, a_history, a_record, judged
from tests.train.checkpoints.test_store import save

NEED_NO_SERVER = ("init", "schema", "check", "data", "cluster", "history", "compare", "report", "export", "alerts")
FILE_ENDINGS = (".parquet", ".csv", ".txt", ".py", ".yaml", ".json", ".jsonl", ".log", ".pt", ".pth")
SOURCE = "".join(file.read_text() for folder in ("nighttrain", "tasks") for file in (ROOT / folder).rglob("*.py"))


def settings_examples():
    texts = [(page.name, text) for page in PAGES for text in blocks(page, "yaml")]
    found = [
        (name, text)
        for name, text in texts
        if parse_yaml(text, name).keys() & {*RunSettings.model_fields, *presets()} and not text.startswith("# .github/")
    ]
    return [*found, ("examples", (ROOT / "examples/nighttrain.yaml").read_text()), ("init", settings_template())]


@pytest.mark.parametrize(("page", "text"), settings_examples(), ids=lambda value: value[:20])
def test_every_settings_example_loads_and_suits_the_schema(tmp_path, page, text):
    (tmp_path / "nighttrain.yaml").write_text(text)
    assert load_settings(Request("nightly", tmp_path))
    jsonschema.validate(parse_yaml(text, page), settings_schema())


def test_the_schema_takes_text_wherever_the_settings_do():
    schema, taken = jsonschema.Draft202012Validator(settings_schema()), [{"stages": "ingest, train"}]
    for name, section in SECTIONS.items():
        for key, field in section.model_fields.items():
            usual = field.default[:1] if isinstance(field.default, list) else []
            for text in map(str, ["gloo", "64k", "nightly", "subnet-1", "sg-1", *usual]):
                with contextlib.suppress(ValueError):
                    section.model_validate({key: text})
                    taken.append({name: {key: text}})
    assert {"p2p": {"operations": "all_reduce"}} in taken
    assert [one for one in taken if not schema.is_valid(one)] == []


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
    named = re.findall(rf"(?:`|--set '?)({'|'.join(SECTIONS)})\.(?!NAME)(\w+)[`=:]", text)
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
def test_settings_that_a_page_names_exist(page):
    assert not unknown_settings(page.read_text())


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """What the manual's reader is taken to have: photos, text, weights, a checkpoint, and an open alert."""
    folder = tmp_path_factory.mktemp("reader")
    write_folders(Location(uri=str(folder / "files/photos")), train=60, val=12)
    torch.save(torchvision.models.resnet18().state_dict(), folder / "files/resnet18.pth")
    (folder / "files/series.jsonl").write_text(blocks(ROOT / "docs/alerts.md", "json")[0])
    (folder / "files/corpus").mkdir()
    (folder / "files/corpus/manual.txt").write_text((ROOT / "docs/training.md").read_text())
    storage = Location(uri=str(folder / "home/storage"))
    good = a_history(storage, 12, stages=["ingest"])[-1]
    bad = judged(a_record(12, stages=["ingest"], times=SLOW_DECODING), storage)
    checkpoint = save(CheckpointStore(Location(uri=str(folder / "checkpoints")), RECIPE), 1, RECIPE)
    stand_ins = {
        "533289c1": good.run_id,
        "002240b9": bad.run_id,
        "5b370d69": bad.run_id,
        "0237af71": bad.verdict.alerts[0].id,
        "s3://team/nighttrain": storage.uri,
        "CHECKPOINT_FOLDER": checkpoint.uri,
    }
    return SimpleNamespace(files=folder / "files", home=folder / "home", stand_ins=stand_ins)


def output_of(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(page, reader, tmp_path, monkeypatch):
    """Each `run` is only checked. tests/test_install.py and tests/test_tutorial.py run theirs on a cluster."""
    shutil.copytree(reader.files, tmp_path, dirs_exist_ok=True, copy_function=os.link)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(reader.home))
    before = []
    for line in follow(page, tmp_path, reader.stand_ins):
        program, *words = shlex.split(line.partition(" > ")[0], comments=True)
        if program != "nighttrain" or words[0] not in ("run", *NEED_NO_SERVER):
            continue
        if not Request("nightly", tmp_path).settings.cluster.is_rehearsal:
            break
        if words[0] != "run":
            assert output_of(words), line
        elif (check := ["check", *takewhile("--no-history".__ne__, words[1:])]) != before:
            assert output_of(check).endswith("Ready to run.\n"), line
        before = words


def test_the_readmes_five_lines_make_a_nightly_of_one_script(tmp_path):
    [settings] = blocks(ROOT / "README.md", "yaml")
    (tmp_path / "nighttrain.yaml").write_text(settings)
    (tmp_path / "train.py").touch()
    plan = make_plan(Request("nightly", tmp_path))
    assert (settings.count("\n"), plan.stages, plan.project.files) == (5, ["mine"], [tmp_path / "train.py"])


def test_the_backtest_example_gives_the_output_that_is_shown(reader):
    shown = blocks(ROOT / "docs/alerts.md", "text")[0]
    assert output_of(["alerts", "backtest", str(reader.files / "series.jsonl")]) == shown


def test_the_benchmark_that_is_shown_is_the_example_that_a_cluster_runs():
    shown = blocks(ROOT / "docs/extending.md", "python")[0].partition("\n")[2]
    assert shown == (ROOT / "examples/my_benchmarks.py").read_text()


def test_the_decoding_example_runs():
    names = {"data": picture(label=0, seed=0)}
    exec(blocks(ROOT / "docs/decoding.md", "python")[0], names)
    assert (names["pixels"].shape, names["tensor"].shape) == ((224, 224, 3), (32, 3, 224, 224))


def test_the_python_api_is_as_the_manual_shows_it():
    page, names = ROOT / "docs/python-api.md", {}
    exec("".join(blocks(page, "python")), names)
    rows = re.findall(r"^\| `(\w+)(?:\.(\w+))?(?:\((.*?)\))?`", page.read_text(), re.MULTILINE)
    assert len(rows) > 30
    for name, attribute, arguments in rows:
        if name in inspect.signature(names["open_run"]).parameters:
            continue
        found = names[name]
        if attribute and attribute not in getattr(found, "model_fields", {}):
            found = getattr(found, attribute)
        if shown := re.findall(r"\w+", arguments):
            assert [one for one in inspect.signature(found).parameters if one in shown] == shown, name


@pytest.mark.parametrize("page", reference.pages().items(), ids=lambda page: page[0].name)
def test_the_generated_pages_are_up_to_date(page):
    file, text = page
    assert file.read_text() == text, "Run `make reference`."


def test_every_setting_is_in_the_reference():
    listed = re.findall(r"^\| `([\w.]+)`", (ROOT / "docs/settings-reference.md").read_text(), re.MULTILINE)
    assert {*KEYS} <= {*listed}


def test_every_metric_that_a_stage_declares_is_described_under_that_stage():
    stages = reference.metrics_by_stage()
    of_a_job = dict.fromkeys(own_job("NAME", JobSettings(run="true"), True, 600).metrics, "jobs")
    assert {name: stage for stage in stages for name in stages[stage]["metrics"]} == METRICS.stage_of | of_a_job


def test_a_metric_with_another_unit_than_the_manuals_is_noticed():
    metric = Metric(name="train.loss", value=1, unit="nats", better="lower")
    assert not unlike_the_manual([StageResult(name="train", metrics=[metric])])
    assert unlike_the_manual([StageResult(name="train", metrics=[metric.model_copy(update={"unit": "bits"})])])


def words_of(text):
    return " ".join(re.findall(r"\w+", text))


@pytest.mark.parametrize("command", [*reference.commands(typer.main.get_command(app))], ids=lambda one: one["name"])
def test_help_loses_no_word_to_its_markup(command, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 300)
    shown = words_of(output_of([*command["name"].split()[1:], "--help"]))
    written = [command["help"], *(text.partition(" The default is `")[0] for _, text in command["parameters"])]
    assert [text for text in written if words_of(text) not in shown] == []


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text().partition("## Manual")[2])
    assert sorted(linked) == sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))


def test_the_example_project_passes_its_check():
    plan = make_plan(Request("nightly", ROOT / "examples", overrides={"data.generated_rows": 8}))
    assert plan.stages[-1] == "tasks"
    assert {"my_model.py", "my_validation.py", "my_benchmarks.py"} <= {file.name for file in plan.project.files}
