"""Four hosts of one rank each, started as torchrun would start them."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import nighttrain
from nighttrain.record import StageResult
from tests.hosts.network import NET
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
        script = f"cd /tmp; {shlex.quote(sys.executable)} -m nighttrain.p2p.collectives {options}; touch /tmp/done"
        env = launcher | {"GLOO_SOCKET_IFNAME": "eth0", "PYTHONPATH": str(Path(nighttrain.__file__).parents[1])}
        hosts.append(host := network.boot(f"host-{rank}", f"{NET}.{first_address + rank}", script, env=env))
        limit = ["tbf", "rate", rate, "burst", "128kb", "latency", "2s"]
        subprocess.run(["tc", "qdisc", "add", "dev", host.link, "root", *limit], check=True)
    wait_until((hosts[0].disk / "tmp/done").exists, "the end of rank 0", 300, 0.5)
    text = (hosts[0].disk / "tmp/result").read_text()
    assert text, hosts[0].log
    return StageResult.model_validate_json(text)


def test_the_host_with_a_slow_link_is_named_and_equal_hosts_raise_nothing(network):
    equal = collectives(network, 10, ["80mbit"] * 4)
    assert (equal.status, equal.notes, equal.details["search_rounds"]) == ("completed", [], 2), equal
    slowed = collectives(network, 20, ["80mbit", "80mbit", "8mbit", "80mbit"])
    assert slowed.details["findings"] == ["Node host-2 is slow in collectives"], slowed
