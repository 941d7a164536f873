import json
import os
import stat

import pytest

from nighttrain.common.redaction import without_passwords
from nighttrain.configs.loader import Request, load_settings
from nighttrain.configs.plan import make_plan
from nighttrain.errors import InputError
from nighttrain.storage import Location

TOKEN = "s3cr3tT0kenValue"


@pytest.mark.parametrize(
    "overrides",
    [
        {"aws.setup_commands": [f"echo {TOKEN} | docker login --password-stdin"]},
        {"aws.ssh_proxy_command": f"sshpass -p {TOKEN} ssh -W %h:%p bastion"},
        {"aws.tags": {"note": f"api_key={TOKEN}"}},
        {"cluster.python": f'env HF_TOKEN="{TOKEN}" python'},
        {"code.packages": [f"ours @ https://files.test/ours.whl?token={TOKEN}"]},
        {"code.packages": [f"ours @ git+https://{TOKEN}@git.test/ours"]},
    ],
)
def test_a_token_in_free_text_is_neither_shown_nor_stored(tmp_path, overrides):
    request = Request("nightly", tmp_path, overrides=overrides)
    settings = load_settings(request)
    assert TOKEN not in json.dumps([settings.shown(), request.without_secrets(), request.command()])
    assert TOKEN in str(settings.model_dump())


@pytest.mark.parametrize("key", ["aws.setup_command", "cluster.setup_commands", "notify.web_hook", "webhook"])
def test_nor_is_one_under_a_misspelt_key(tmp_path, key):
    request = Request("nightly", tmp_path, overrides={key: TOKEN})
    with pytest.raises(InputError, match="Did you mean") as refusal:
        load_settings(request)
    assert TOKEN not in json.dumps([str(refusal.value), request.without_secrets(), request.command()])


@pytest.mark.parametrize("text", ["tokens_per_s=12345678", "s3://data/split_key=training/", "eos_token=<|endoftext|>"])
def test_what_only_resembles_a_secret_is_kept(text):
    assert without_passwords(text) == text


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("given", "modes"), [(0o755, (0o700, 0o600)), (0o1777, (0o700, 0o600)), (0o2775, (0o750, 0o640))]
)
def test_what_is_stored_is_private_unless_its_folder_is_a_groups(tmp_path, given, modes):
    tmp_path.chmod(given)
    Location(uri=str(tmp_path / "runs/1/record.json")).write_bytes(b"{}")
    assert tuple((tmp_path / name).stat().st_mode & 0o777 for name in ("runs/1", "runs/1/record.json")) == modes


def test_a_home_that_everybody_could_read_is_closed(tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    monkeypatch.setenv("NIGHTTRAIN_HOME", str(tmp_path))
    make_plan(Request("p2p/signal", tmp_path))
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
