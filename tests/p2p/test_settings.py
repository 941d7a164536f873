import subprocess
import sys

import pytest
from pydantic import ValidationError

from nighttrain.errors import InputError
from nighttrain.p2p.placement import check_links
from nighttrain.p2p.settings import P2PSettings
from tests.support.data import layout_of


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
        ({"sizes": 0}, "out of range"),
        ({"sizes": "2GiB"}, "out of range"),
        ({"sizes": 4.5}, "whole number"),
        ({"sizes": "1M..4"}, "smaller end first"),
        ({"sizes": []}, "empty"),
        ({"transports": ""}, "empty"),
        ({"transports": "glo"}, "Did you mean gloo"),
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
    code = "import sys, nighttrain.p2p.placement; print({'torch', 'numpy', 'ray', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def two_nodes(tmp_path, instance_type, emulated):
    file = tmp_path / "cluster.yaml"
    file.write_text(
        "head_node: {instance_type: m5.xlarge}\n"
        f"worker_nodes: [{{name: train, instance_type: {instance_type}, min_nodes: 2, max_nodes: 2}}]"
    )
    return layout_of(file).model_copy(update={"emulated": emulated})


@pytest.mark.parametrize(
    ("transport", "emulated", "message"),
    [("nccl", True, "real GPU"), ("cuda", True, "real GPU"), ("cuda", False, "a host"), ("shm", False, "a host")],
)
def test_a_transport_that_the_hardware_lacks_is_refused(tmp_path, transport, emulated, message):
    layout = two_nodes(tmp_path, "g5.xlarge", emulated)
    with pytest.raises(InputError, match=f"p2p.transports: {transport} cannot run: .*{message}"):
        check_links(layout, P2PSettings(transports=transport), on_this_machine=False)


def test_shm_is_refused_without_a_compiler_only_if_asked_for_and_run_here(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    layout = two_nodes(tmp_path, "g4dn.12xlarge", emulated=False)
    check_links(layout, P2PSettings(), on_this_machine=True)
    check_links(layout, P2PSettings(transports="gloo,nccl,shm,cuda"), on_this_machine=False)
    with pytest.raises(InputError, match="no-such-compiler"):
        check_links(layout, P2PSettings(transports="shm"), on_this_machine=True)
