"""Four hosts of one rank each, started as torchrun would start them."""

import shutil
import subprocess
from pathlib import Path

import pytest

import nighttrain
from nighttrain.record import StageResult
from tests.hosts.network import NET, plain_environment
from tests.support.commands import wait_until

pytestmark = pytest.mark.slow


def collectives(network, first_address, rates):
    """`rates` limit what reaches each host."""
    hosts = []
    for rank, rate in enumerate(rates):
        launcher = {
            "RANK": str(rank),
            "WORLD_SIZE": "4",
            "MASTER_ADDR": f"{NET}.{first_address}",
            "MASTER_PORT": "29500",
        }
        options = "--sizes 1MiB --operations all_reduce --iterations 3 --warmup 1 --json >/tmp/result"
        script = f"""{plain_environment()}
            cd /tmp; until [ -e go ]; do sleep 0.1; done
            /opt/env/bin/python -m nighttrain.p2p.collectives {options}; touch done"""
        env = launcher | {"GLOO_SOCKET_IFNAME": "eth0"}
        hosts.append(host := network.boot(f"host-{rank}", f"{NET}.{first_address + rank}", script, env=env))
        wait_until((host.disk / "tmp").exists, "its disk", 30, 0.05)
        shutil.copytree(Path(nighttrain.__file__).parent, host.disk / "tmp/nighttrain")
        limit = ["tbf", "rate", rate, "burst", "128kb", "latency", "2s"]
        subprocess.run(["tc", "qdisc", "add", "dev", host.link, "root", *limit], check=True)
    for host in hosts:
        (host.disk / "tmp/go").touch()
    wait_until((hosts[0].disk / "tmp/done").exists, "the end of rank 0", 300, 0.5)
    text = (hosts[0].disk / "tmp/result").read_text()
    assert text, hosts[0].log
    return StageResult.model_validate_json(text)


def test_the_host_with_a_slow_link_is_named_and_equal_hosts_raise_nothing(network):
    equal = collectives(network, 10, ["80mbit"] * 4)
    assert (equal.status, equal.notes, equal.details["search_rounds"]) == ("completed", [], 2), equal
    slowed = collectives(network, 20, ["80mbit", "80mbit", "8mbit", "80mbit"])
    assert slowed.details["findings"] == ["Node host-2 is slow in collectives"], slowed
