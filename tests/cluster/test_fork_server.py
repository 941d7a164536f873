import importlib.util
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from ray._private.runtime_env.context import RuntimeEnvContext

from nighttrain.cluster.processes import ProcessId
from nighttrain.cluster.providers.local import fork_client, fork_server
from tests.support.commands import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux clusters fork")

REPORT = """
import json, os, sys
is_fork = "numpy.random" in sys.modules
import numpy.random
print(json.dumps([is_fork, sys.argv[1:], os.getcwd(), os.environ.get("COLOUR"), numpy.random.rand()]))
"""
LINGER = """
import os, subprocess, time
print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def address():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        server = fork_server.start(
            Path(folder, "forks"), ("numpy.random", "nighttrain.cluster.providers.local.forked_worker")
        )
        yield f"{folder}/forks"
        server.kill()
        server.wait()


@pytest.fixture
def start(address, tmp_path):
    def client(program, *arguments, **variables):
        (tmp_path / "program.py").write_text(program)
        return subprocess.Popen(
            [sys.executable, fork_client.__file__, *(arguments or ("-m", "program"))],
            env=os.environ | {fork_client.SOCKET_VARIABLE: address, **variables},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )

    return client


def report(client):
    return json.loads(client.communicate(timeout=120)[0])


def test_a_fork_has_its_clients_arguments_folder_and_environment_and_its_own_random_numbers(start, tmp_path):
    first, second = (report(start(REPORT, "-m", "program", "a b", COLOUR=colour)) for colour in ("red", "blue"))
    assert first[:4] == [True, ["a b"], str(tmp_path), "red"]
    assert (second[3], second[4] == first[4]) == ("blue", False)


@pytest.mark.parametrize(
    ("program", "status"),
    [("", 0), ("raise SystemExit(7)", 7), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 9)", 137)],
)
def test_the_client_ends_as_its_fork_did(start, program, status):
    with start(program) as client:
        assert client.wait(120) == status


def test_a_killed_client_takes_along_its_fork_and_what_that_started(start):
    with start(LINGER) as client:
        processes = [ProcessId.of(int(pid)) for pid in client.stdout.readline().split()]
        psutil.Process(processes[0].pid).suspend()
        client.kill()
    assert wait_until(lambda: not any(process.is_alive() for process in processes), "both to end", 60)


def test_a_client_that_dies_as_it_asks_harms_nobody(start, address):
    with socket.socket(socket.AF_UNIX) as dying:
        dying.connect(address)
        socket.send_fds(dying, [b'.{"argu'], [0, 1, 2])
    assert report(start(REPORT))[0]


@pytest.mark.parametrize(("variables", "is_fork"), [({"RAY_worker_niceness": "0"}, True), ({"COLOUR": "red"}, False)])
def test_a_worker_is_a_new_interpreter_if_its_variables_could_matter_to_imports(start, tmp_path, variables, is_fork):
    (folder := tmp_path / "working dir").mkdir()
    context = RuntimeEnvContext(command_prefix=["cd", f"'{folder}'", "&&"], env_vars=variables).serialize()
    options = [f"--serialized-runtime-env-context={context}", "--language=PYTHON"]
    found = report(start(REPORT, str(tmp_path / "program.py"), "--node=1", *options))
    assert found[:4] == [is_fork, ["--node=1"], str(folder), variables.get("COLOUR")]


@pytest.mark.parametrize("module", fork_server.PRELOADED)
def test_what_is_preloaded_has_not_moved(module):
    assert importlib.util.find_spec(module)
