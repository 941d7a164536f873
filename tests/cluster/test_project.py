import io
import subprocess
import zipfile

import pytest

from nighttrain.cluster.jobs.project import Code, Project, check_project, code_digests
from nighttrain.cluster.jobs.project.files import FileSelection
from nighttrain.configs.describe import describe_code
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InputError

BUILD = "def build(): pass\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def shipped(folder):
    project = check_project(Code({"train.model": "mine:build"}), [folder], {})
    return zipfile.ZipFile(io.BytesIO(project.archive)).namelist()


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def test_code_is_shipped_and_secrets_data_and_environments_are_not(tmp_path):
    code = ["credentials.py", "labels.json", "lib/util.py", "mine.py", "tokenizer.json"]
    secrets = ["id_rsa", "aws/credentials", "service-account.json", "a.P12", "x.tfstate", "x.tfstate.backup", ".env"]
    write(tmp_path, dict.fromkeys([*code, *secrets, "secrets/db", "env/pyvenv.cfg", "a.JPG"], BUILD))
    write(tmp_path, {"team-3f2a.json": '{"private_key": "-----BEGIN PRIVATE KEY-----"}'})
    assert shipped(tmp_path) == code


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("vault-token", "x"),
        ("wandb_api_key.txt", "x"),
        ("hub.txt", "hf_" + "a" * 34),
        ("prod.yaml", 'notify: {webhook: "https://chat.test/a1b2"}'),
        ("cloud.yaml", "aws:\n  setup_commands: [echo a1b2 | docker login]"),
        ("raycluster.yaml", "kind: RayCluster\n---\nkind: Secret\nstringData: {password: a1b2}"),
    ],
)
def test_a_file_that_holds_a_token_stays(tmp_path, name, text):
    write(tmp_path, {"mine.py": BUILD, "model.yaml": "eos_token: </s>\nwebhook: $HOOK", name: text})
    assert shipped(tmp_path) == ["mine.py", "model.yaml"]


def test_the_repositorys_rules_hold_where_git_cannot_be_asked(tmp_path, monkeypatch):
    git(write(tmp_path, {".gitignore": "*.cfg\n"}), "init")
    folder = write(tmp_path / "team/ml", dict.fromkeys(["mine.py", "local.cfg"], BUILD))
    monkeypatch.setenv("PATH", "")
    assert shipped(folder) == ["mine.py"]


@pytest.mark.parametrize("where", ["no repository", "a repository", "a folder that a repository ignores"])
def test_what_git_ignores_stays(tmp_path, where):
    folder = tmp_path / "project"
    write(folder, dict.fromkeys(["mine.py", "a.tmp", "out/a.py", "lib/b.tmp", "lib/keep.tmp", "lib/c.txt"], BUILD))
    write(folder, {".gitignore": "*.tmp\r\nout/\r\n", "lib/.gitignore": "!keep.tmp\n/c.txt\n"})
    if where == "a repository":
        git(folder, "init")
    elif where != "no repository":
        git(write(tmp_path, {".gitignore": "*\n"}), "init")
    assert shipped(folder) == ["lib/keep.tmp", "mine.py"]


def test_a_repository_decides_for_a_folder_inside_it(tmp_path):
    git(tmp_path, "init")
    write(tmp_path, {".gitignore": "*.cfg\n", ".git/info/exclude": "notes\n"})
    folder = write(tmp_path / "ml", dict.fromkeys(["mine.py", "tracked.cfg", "local.cfg", "notes", "id_rsa"], BUILD))
    git(folder, "add", "--force", "tracked.cfg", "id_rsa")
    assert shipped(folder) == ["mine.py", "tracked.cfg"]


def test_a_link_carries_only_what_would_go_anyway(tmp_path):
    folder = write(tmp_path / "project", dict.fromkeys(["mine.py", "lib/a.py", "id_rsa", "../home/notes.txt"], BUILD))
    links = {"home": "../home", "notes.txt": "../home/notes.txt", "plain": "id_rsa", "same": "lib", "loop": "loop"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    assert shipped(folder) == ["lib/a.py", "mine.py", "same/a.py"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"mine.py": BUILD, ".gitignore": "mine.py"}, r"mine.py is not sent to the nodes \(ignored by git\)"),
        ({"mine.py": "import local", "local.py": "", ".gitignore": "local.py"}, r"local.py is not sent .*by git"),
        ({"mine.py": "open('credentials')", "credentials": ""}, r"credentials is not sent .*a secret"),
    ],
)
def test_code_that_needs_what_stays_behind_is_refused_with_the_reason(tmp_path, files, cause):
    with pytest.raises(InputError, match=f"train.model: .*{cause}"):
        shipped(write(tmp_path, files))


def test_the_plan_lists_what_goes_and_what_stays(tmp_path):
    settings = "code: {benchmarks: {mine: 'mine:build'}}\nstorage: {uri: store}\n"
    write(tmp_path, {"mine.py": BUILD, "id_rsa": "", "store/a.json": "", "nighttrain.yaml": settings})
    assert describe_code(make_plan(Request("nightly", tmp_path, only=["mine"])))[1:] == [
        "  Goes to the nodes: mine.py",
        "  Stays (a secret): id_rsa",
        "  Stays (settings): nighttrain.yaml",
        "  Stays (storage): store",
    ]


def digests(folder, model="model:build", validation="scoring:score"):
    selection = FileSelection(folder, {})
    return code_digests(
        Code({"model": model, "validation": validation}), Project(selection.folder, selection.files, {}), validation
    )


@pytest.mark.parametrize(
    ("model", "changed"),
    [
        ("", "model.py"),
        ("def build():\n    from lib import blocks", "lib/blocks.py"),
        ("import lib.blocks", "lib/__init__.py"),
        ("import lib.blocks", "lib/layers.py"),
        ("import lib.blocks", "lib/table.csv"),
        ("from lib import *", "lib/layers.py"),
        ("import sys; sys.path.append('lib'); import layers", "lib/layers.py"),
        ("import importlib; importlib.import_module(name)", "lib/layers.py"),
        ("open('net.yaml')", "net.yaml"),
        ("open('net.yaml')", "widths.json"),
        ("open('net.yaml')", "lib/layers.py"),
        ("open(f'{name}.json')", "widths.json"),
        ("import os; open(os.environ['WIDTHS'])", "widths.json"),
        ("import scoring", "scoring.py"),
    ],
)
def test_the_digest_changes_with_whatever_the_function_may_import_or_read(tmp_path, model, changed):
    files = dict.fromkeys(["scoring.py", "lib/__init__.py", "lib/layers.py", "lib/table.csv", "widths.json"], "1")
    files |= {"lib/blocks.py": "from . import layers", "net.yaml": "widths: widths.json\n_target_: lib.layers.Net"}
    before = digests(write(tmp_path, files | {"model.py": model}))
    assert digests(write(tmp_path, {changed: "2"}))["model:build"] != before["model:build"]


@pytest.mark.parametrize("model", ["name = 'scoring.loss'", "import importlib, os; importlib.import_module(os.getenv)"])
def test_neither_validation_nor_logs_reports_and_settings_change_the_models_digest(tmp_path, model):
    before = digests(write(tmp_path, {"model.py": model, "scoring.py": "import model"}))
    record, settings = '{\n  "schema_version": 1}', "# short\nproject:\n  name: a\naws: {}\ningest/fixed: {}\n"
    write(tmp_path, {"run.log": "a", "nohup.out": "a", "report.html": "a", "run.json": record, "quick.yaml": settings})
    assert digests(tmp_path) == before
    after = digests(write(tmp_path, {"scoring.py": "import model, math"}))
    assert [function for function in before if before[function] != after[function]] == ["scoring:score"]


@pytest.mark.parametrize("place", ["site-packages", "an editable checkout"])
def test_installed_code_counts(tmp_path, monkeypatch, place):
    sources = {"team/__init__.py": "", "team/net.py": "from . import blocks", "team/blocks.py": "", "team/val.py": ""}
    installed, folder = write(tmp_path / place, sources), write(tmp_path / "project", {"model.py": "import team.net"})
    monkeypatch.syspath_prepend(installed)

    def both():
        return code_digests(Code({"model": "team.net:build"}), None, "team.val:score"), digests(folder)["model:build"]

    first = both()
    write(installed, {"team/val.py": "1"})
    second = both()
    write(installed, {"team/blocks.py": "1", "team/new.py": ""})
    third = both()
    assert first[0] == second[0] != third[0]
    assert second[1] != third[1]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_installed", r"No module named 'not_installed' \(mine.py, line 1\)"),
        ("def built(): pass", "has no attribute 'build'"),
        ("build = 3", "not a function"),
        ("def build(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
    ],
)
def test_code_that_does_not_import_is_refused(tmp_path, code, cause):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=f"train.model: mine:build .*{cause}"):
        check_project(Code({"train.model": "mine:build"}), [tmp_path], {})
