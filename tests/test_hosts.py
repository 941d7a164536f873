"""The tests in hosts/ need a process that has been in a private network from its start."""

import os
import subprocess
import sys

import pytest

from tests.hosts.network import why_not
from tests.support.docs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.fixture
def run_pytest(tmp_path):
    if reason := why_not():
        pytest.skip(reason)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}

    def run(*arguments, setup=":"):
        private = ["setpriv", "--pdeathsig", "KILL", "tests/hosts/run", "sh", "-c", f'{setup} && exec "$@"', "sh"]
        command = [sys.executable, "-m", "pytest", "-ra", "--tb=short", f"--basetemp={tmp_path}/hosts", *arguments]
        return subprocess.run([*private, *command], cwd=ROOT, env=environment).returncode

    return run


@pytest.mark.parametrize("marks", ["not extended", pytest.param("extended", marks=pytest.mark.extended)])
def test_on_separate_hosts(run_pytest, marks):
    assert run_pytest("tests/hosts", "-m", marks) == 0


def test_they_refuse_a_network_that_may_lead_elsewhere(run_pytest, capfd):
    assert run_pytest("tests/hosts/test_collectives.py", setup="ip link add eth0 up type bridge") == 1
    assert "Run: make test-hosts" in capfd.readouterr().out
