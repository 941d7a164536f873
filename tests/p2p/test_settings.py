import subprocess
import sys

import pytest
from pydantic import ValidationError

from nighttrain.errors import InputError
from nighttrain.p2p.availability import refuse_missing
from nighttrain.p2p.settings import P2PSettings


@pytest.mark.parametrize(
    ("written", "sizes"),
    [
        (4096, [4096]),
        ("1MiB", [1 << 20]),
        ("64k, 1.5K,100 B", [100, 1536, 65536]),
        (["1kB", "1g", 7, "7"], [7, 1000, 1 << 30]),
        ("4..20", [4, 8, 16, 20]),
        ("4..1GiB", [4 << doublings for doublings in range(29)]),
    ],
)
def test_sizes_are_read_as_people_write_them(written, sizes):
    assert P2PSettings(sizes=written).sizes == sizes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sizes": "1 parsec"}, "not a size"),
        ({"sizes": [True]}, "not a size"),
        ({"sizes": -4}, "not a size"),
        ({"sizes": None}, "not a size"),
        ({"sizes": 0}, "out of range"),
        ({"sizes": "2GiB"}, "out of range"),
        ({"sizes": 4.5}, "whole number"),
        ({"sizes": "1M..4"}, "smaller end first"),
        ({"sizes": []}, "empty"),
        ({"transports": ""}, "empty"),
        ({"transports": "glo"}, "did you mean gloo"),
        ({"channels": 33}, "from 1 to 32"),
        ({"staging_size": "4k", "chunk_size": "8k"}, "must not exceed staging_size"),
        ({"staging_size": "1GiB"}, "must not exceed 1 GiB"),
    ],
)
def test_bad_values_are_explained(settings, message):
    with pytest.raises(ValidationError, match=message):
        P2PSettings(**settings)


@pytest.mark.parametrize(
    "given",
    [{}, {"transports": "shm,my.module:open,shm", "sizes": "1k..4k", "channels": "1..32", "staging_size": "1k"}],
)
def test_settings_survive_their_own_dump(given):
    settings = P2PSettings(**given)
    assert P2PSettings.model_validate_json(settings.model_dump_json()) == settings
    assert settings.chunk_bytes <= settings.staging_size


def test_every_setting_has_help():
    assert all(field.description for field in P2PSettings.model_fields.values())


def test_early_checks_need_no_heavy_import():
    code = "import sys, nighttrain.p2p.availability; print({'torch', 'numpy', 'ray', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("transport", "gpus", "shared_host", "message"),
    [
        ("nccl", 0, True, "real GPU"),
        ("nccl", 1, True, "real GPU"),
        ("cuda", 0, True, "real GPU"),
        ("cuda", 2, False, "one host"),
        ("shm", 0, False, "one host"),
    ],
)
def test_a_transport_that_the_hardware_lacks_is_refused(transport, gpus, shared_host, message):
    with pytest.raises(InputError, match=f"p2p.transports: {transport} cannot run: .*{message}"):
        refuse_missing(P2PSettings(transports=transport), gpus=gpus, shared_host=shared_host, on_this_machine=True)


def test_shm_is_refused_without_a_compiler_only_if_asked_for_and_run_here(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    refuse_missing(P2PSettings(), gpus=0, shared_host=True, on_this_machine=True)
    refuse_missing(P2PSettings(transports="shm"), gpus=0, shared_host=True, on_this_machine=False)
    with pytest.raises(InputError, match="no-such-compiler"):
        refuse_missing(P2PSettings(transports="shm"), gpus=0, shared_host=True, on_this_machine=True)
